"""`repro.py`: stands alone, and fails for as long as the bug is there."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from relayreduce.formats.python_text import array_literal
from relayreduce.graph import Kind, Tensor
from relayreduce.oracle.bench import STEADINESS_RUNS
from relayreduce.oracle.symptom import NONDETERMINISTIC, TIMEOUT
from relayreduce.report.findings import Contents

_MOST_INLINE_ELEMENTS = 1000
_COMPARE = """
def assert_same(actual, expected):
    assert len(actual) == len(expected), f"{len(actual)} outputs, not {len(expected)}"
    for a, e in zip(actual, expected):
        assert (a.shape, a.dtype) == (e.shape, e.dtype), f"{a.dtype}{a.shape}, not {e.dtype}{e.shape}"
        np.testing.assert_allclose(a.astype("float64"), e.astype("float64"), RTOL, ATOL)
"""
_ELSEWHERE = '''
def run_good():
    """The good side is another TVM, and two cannot share a process."""
    with tempfile.TemporaryDirectory() as folder:
        saved = os.path.join(folder, "good.npz")
        subprocess.run([os.environ["GOOD_PYTHON"], __file__, "--save-good", saved], check=True)
        return list(np.load(saved).values())


if "--save-good" in sys.argv:
    np.savez(sys.argv[-1], *build(**GOOD)())
    sys.exit()
if "GOOD_PYTHON" not in os.environ:
    sys.exit("Run this with the bad side's TVM, and set GOOD_PYTHON to a Python with the good one.")
'''


def _tensors(name: str, tensors: Mapping[str, Tensor], is_inline: bool) -> str:
    if tensors and not is_inline:
        return f'{name} = dict(np.load(HERE / "{name.lower()}.npz"))'
    lines = "".join(
        f"    {key!a}: {array_literal(t.array, '    ')},\n" for key, t in tensors.items()
    )
    return f"{name} = {{\n{lines}}}" if lines else f"{name} = {{}}"


def _settings(name: str, arguments: Mapping[str, Any]) -> str:
    return f"{name} = dict({', '.join(f'{key}={value!a}' for key, value in arguments.items())})"


def _checks(contents: Contents, good_run: str) -> str:
    bug, symptom = contents.bug, contents.symptom
    lines = ["build(**BAD)()"]
    if symptom.is_wrong_result:
        lines = [f"expected = {good_run}", "assert_same(build(**BAD)(), expected)"]
    if symptom.kind == NONDETERMINISTIC:
        lines = [
            f"runs = [build(**BAD) for _ in range({STEADINESS_RUNS})]",
            "first, *others = [run() for run in runs]",
            "for other in others:",
            "    assert_same(other, first)",
            *[f"assert_same(first, {good_run})"] * (bug.good != bug.bad),
        ]
    if symptom.kind == TIMEOUT:
        lines.insert(
            0,
            f"faulthandler.dump_traceback_later({bug.bench.seconds_for(contents.graph):g}, exit=True)",
        )
    if bug.rate < 1:
        lines = [
            f"for _ in range({2 * bug.trials}):  # it shows in {bug.rate:.0%} of runs",
            *(f"    {x}" for x in lines),
        ]
    return "\n".join([*lines, 'print("The bug does not show.")'])


def repro_script(contents: Contents, stem: str) -> tuple[str, list[str]]:
    """The script, and the files that it needs beside it."""
    form, bug, graph = contents.form, contents.bug, contents.graph
    part = form.script(graph, (bug.good, bug.bad), f"{stem}{form.suffix}")
    tensors = {"INPUTS": graph.tensors(Kind.INPUT), "PARAMS": graph.tensors(Kind.CONSTANT)}
    is_inline = (
        sum(t.array.size for group in tensors.values() for t in group.values())
        <= _MOST_INLINE_ELEMENTS
    )
    needed = [
        *part.attachments,
        *(f"{name.lower()}.npz" for name, group in tensors.items() if group and not is_inline),
    ]
    compares = contents.symptom.is_wrong_result
    pythons = {form.host.python_for(side) for side in (bug.good, bug.bad) if not side.framework}
    is_split = compares and len(pythons) > 1
    modules = ["faulthandler"] * (contents.symptom.kind == TIMEOUT) + ["os"]
    modules += ["subprocess"] * is_split + ["sys"] + ["tempfile"] * is_split
    sides = [_settings("GOOD", part.arguments(contents.as_built(bug.good)))]
    sides.append(_settings("BAD", part.arguments(contents.as_built(bug.bad))))
    for cure in contents.diagnosis.cures[:1]:
        cured = _settings("BAD", part.arguments(contents.as_built(cure.applied(bug))))
        sides.append(f'if "--workaround" in sys.argv:\n    {cured}')
    tolerance = bug.bench.tolerance
    sections = [
        "\n".join(f"import {module}" for module in modules)
        + "\nfrom pathlib import Path" * bool(needed),
        'os.environ.setdefault("TOPHUB_LOCATION", "NONE")  # or TVM downloads tuning logs',
        f"import numpy as np\n{part.imports}",
        "HERE = Path(__file__).parent" * bool(needed),
        "\n".join(_tensors(name, group, is_inline) for name, group in tensors.items()),
        "\n".join(sides) + f"\nRTOL, ATOL = {tolerance.rtol!r}, {tolerance.atol!r}" * compares,
        part.body.rstrip(),
        _COMPARE.rstrip() * compares,
        _ELSEWHERE.rstrip() * is_split,
        "\n" + _checks(contents, "run_good()" if is_split else "build(**GOOD)()"),
    ]
    return "\n\n".join(section for section in sections if section) + "\n", needed
