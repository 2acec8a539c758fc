"""The cache, and what the host process imports."""

import ast
import gc
import subprocess
import sys

from relayreduce.cache import Cache
from relayreduce.python_syntax import syntax_tree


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


def test_python_is_parsed_although_a_finaliser_would_parse_meanwhile():
    class Parsing:
        def __del__(self):
            ast.parse("[[0]]")

    gc.collect()
    garbage = Parsing()
    garbage.itself = garbage
    del garbage
    assert len(syntax_tree("x = [1, (2, 3)]\n" * 5000).body) == 5000 and gc.isenabled()
