"""Writes the lines of `repro.py` that schedule, build and run a kernel, as `worker/build.py` does."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from dataclasses import replace

from relayreduce.python_syntax import syntax_tree
from relayreduce.runners.draft import Draft, SideCode
from relayreduce.runners.messages import KernelSettings, is_own_step
from relayreduce.runners.python_text import literal


def _without_unused_results(steps: Sequence[str]) -> list[str]:
    trees = [syntax_tree(step).body[0] for step in steps]
    names = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)]
    used = {node.id for node in names if isinstance(node.ctx, ast.Load)}
    for node in names:
        node.id = node.id if node.id in used else "_"
    return [re.sub(r"^(_,? )+= ", "", ast.unparse(tree)) for tree in trees]


def side_code(draft: Draft, settings: KernelSettings, buffers: Sequence[bool]) -> SideCode:
    entry, target, scheduling = literal(settings["entry"]), literal(settings["target"]), []
    if steps := _without_unused_results([step["code"] for step in settings["steps"]]):
        seed = ", seed=1" if any("sch.sample_" in step for step in steps) else ""
        home = "s_tir" if draft.tvm_has("s_tir") else "tir"
        scheduling = [f"sch = tvm.{home}.Schedule(mod{seed})"]
        scheduling += [f"sch.work_on({entry})"] if settings["entry"] != "main" else []
        scheduling += [*steps, "mod = sch.mod"]
    passes = [
        f"mod = {draft.listed_pass(f'tvm.{package}', name if is_own_step(name) else short, arguments)}(mod)"
        for name, arguments in settings["passes"]
        for package, _, short in [name.partition(".")]
    ]
    options = f", target={target}"
    if settings["pipeline"] != "default":
        options += f", tir_pipeline={literal(settings['pipeline'])}"
    build = f"tvm.{'compile' if draft.tvm_has('compile') else 'build'}(mod{options})"
    naming = [f'mod[{entry}] = mod[{entry}].with_attr("global_symbol", {entry})'] * draft.is_general
    code = SideCode(scheduling, passes, [*naming, build], options=settings["options"])
    if settings["passes_only"]:
        packages = (
            x for x in ("s_tir", "tirx") if draft.tvm_has(f"{x}.analysis.verify_well_formed")
        )
        package = next(packages, "tir")
        return draft.unbuilt(code, f"tvm.{package}.analysis.verify_well_formed(mod, False)")
    if not draft.runs:
        return code
    arguments = f"[{draft.to_tvm}(array) for array in inputs.values()]"
    if not all(buffers):
        given = (f"inputs[{literal(name)}]" for name in draft.inputs)
        pairs = zip(given, buffers, strict=False)
        items = (f"{draft.to_tvm}({x})" if is_buffer else f"{x}.item()" for x, is_buffer in pairs)
        arguments = f"[{', '.join(items)}]"
    positions = [at for at, is_buffer in enumerate(buffers) if is_buffer]
    return replace(
        code,
        building=[*naming, f"lib = {build}"],
        executor=("arguments", arguments),
        running=[f"lib[{entry}](*arguments)"],
        result=f"arguments[{positions[draft.output or 0]}].numpy()" if draft.compares else "",
    )
