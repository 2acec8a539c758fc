"""The cache, and what the host process imports."""

import subprocess
import sys

from relayreduce.cache import Cache


def test_the_cache_drops_what_was_used_longest_ago():
    cache = Cache(5, len)
    for key in ("aa", "bb"):
        cache.put(key, key)
    assert cache.fetch("aa", lambda: "other") == "aa"
    cache.put("cc", "cc")
    assert [cache.get(key) for key in ("aa", "bb", "cc")] == ["aa", None, "cc"]
    cache.put("large", "x" * 9)
    assert (cache.get("cc"), cache.get("large")) == (None, "x" * 9)


def test_the_host_imports_no_compiler_and_no_runtime():
    code = """import importlib, sys, relayreduce.api
for name in "relay relax relax_kernels tir onnx torch keras tensorflow".split():
    importlib.import_module(f"relayreduce.formats.{name}.format")
print([name for name in sys.modules if name in ("tvm", "onnxruntime", "tensorflow", "torch") or ".worker." in name])"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
