"""Writes the lines of `repro.py` that build and run Relax, as `worker/build.py` does."""

from __future__ import annotations

from dataclasses import replace

from relayreduce.runners.draft import Draft, SideCode, pass_call
from relayreduce.runners.messages import RelaxSettings
from relayreduce.runners.python_text import literal

_ARGUMENT = """\
def argument(kind, arrays):
    name = type(kind).__name__
    if name.startswith("Tuple"):
        return tuple(argument(field, arrays) for field in kind.fields)
    if name.startswith("Shape"):
        return tvm.runtime.ShapeTuple(next(arrays).tolist())
    return next(arrays).item() if name.startswith("Prim") else {}(next(arrays))"""


def side_code(draft: Draft, settings: RelaxSettings) -> SideCode:
    target, pipeline, mod = literal(settings["target"]), settings["pipeline"], "mod"
    passes = [f"mod = {pass_call('relax', *step)}(mod)" for step in settings["passes"]]
    lowerings = {
        "none": "None",
        "target": f"relax.get_default_pipeline(tvm.target.Target({target}))",
    }
    keyword = "relax_pipeline" if draft.tvm_has("compile") else "pipeline"
    chosen = f", {keyword}={lowerings.get(pipeline, literal(pipeline))}"
    if pipeline == "zero":
        mod = 'relax.get_pipeline("zero")(mod)'
    build = f"relax.build({mod}, {target}{'' if pipeline in ('default', 'zero') else chosen})"
    code = SideCode([], passes, [build], options=settings["options"])
    if not draft.runs:
        return code
    entry, running = literal(settings["entry"]), []
    arguments = f"*map({draft.to_tvm}, inputs.values())" if draft.inputs else ""
    if draft.is_general and settings["importer"] is None:
        draft.define(_ARGUMENT.format(draft.to_tvm))
        running = ["arrays = iter(inputs.values())"]
        kind = 'p.ty if hasattr(p, "ty") else p.struct_info'
        arguments = f"*[argument({kind}, arrays) for p in mod[{entry}].params]"
    return replace(
        code,
        building=[f"executable = {build}"],
        executor=("vm", "relax.VirtualMachine(executable, tvm.cpu())"),
        running=running,
        result=draft.picked(f"vm[{entry}]({arguments})"),
    )
