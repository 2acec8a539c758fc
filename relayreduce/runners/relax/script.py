"""Writes the lines of `repro.py` that build and run Relax, as `worker/build.py` does."""

from __future__ import annotations

from dataclasses import replace

from relayreduce.runners.draft import Draft, SideCode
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


def binding_kept_weights(draft: Draft) -> list[str]:
    """Returns the lines that bind the weights again, if the importer is told to make inputs of them."""
    if not any(
        name.startswith("keep_params") and value for name, value in draft.side.importer_options
    ):
        return []
    return [
        "mod, params = relax.frontend.detach_params(mod)",
        f'weights = zip(mod["main"].params[{len(draft.inputs)} :], params.get("main", ()))',
        'mod["main"] = mod["main"].bind_params(dict(weights))',
    ]


def side_code(draft: Draft, settings: RelaxSettings) -> SideCode:
    target, pipeline, mod = literal(settings["target"]), settings["pipeline"], "mod"
    passes = [f"mod = {draft.listed_pass('relax', *step)}(mod)" for step in settings["passes"]]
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
    if settings["passes_only"]:
        check = (
            "check_well_formed"
            if draft.tvm_has("relax.analysis.check_well_formed")
            else "well_formed"
        )
        return draft.unbuilt(code, f"relax.analysis.{check}(mod)")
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
