"""Observes how a script schedules, builds and calls TIR kernels."""

from __future__ import annotations

import contextlib
import re
from typing import Any

from relayreduce.capture.messages import Form
from relayreduce.capture.worker import builds, lineage, record
from relayreduce.capture.worker.builds import Build
from relayreduce.capture.worker.hooks import Hooks, Watch, observe, observed
from relayreduce.capture.worker.lineage import KERNELS

# Schedules are keyed by address, and kept alive so that the address is not reused.
_origins: dict[int, tuple[Form, Any]] = {}


def _file(program: Any) -> tuple[bytes, str]:
    """Returns TIR as TVMScript. A lone PrimFunc is named main, as a Schedule and its trace name it."""
    import tvm

    if not hasattr(program, "functions"):
        program = tvm.IRModule({"main": program.with_attr("global_symbol", "main")})
    return program.script(show_meta=True).encode(), ".py"


def flaw_of(program: Any) -> str:
    """Says why a kernel is not well formed, since TVM prints such a kernel but does not parse it."""
    from relayreduce.runners.worker.tvmscript import kernel_check

    try:
        kernel_check()(program)
    except Exception as error:
        sentences = re.sub(r" at (<root>|tir\.)\S*", "", str(error).strip().splitlines()[-1])
        flaw = sentences.partition("Error: ")[2] or sentences
        return f"The kernel is not well formed: {flaw}"[:400]
    return ""


def _start(schedule: Any, mod: Any, *_: Any, **__: Any) -> Watch | None:
    if lineage.language_of(mod) != KERNELS:
        return None
    origin = lineage.forms_to_build(mod)[-1]
    return Watch(then=lambda _: _origins.update({hash(schedule): (origin, schedule)}))


def _copy(schedule: Any) -> Watch | None:
    if (known := _origins.get(hash(schedule))) is None:
        return None
    return Watch(then=lambda copy: _origins.update({hash(copy): (known[0], copy)}))


def _scheduled(schedule: Any) -> Watch | None:
    if (known := _origins.get(hash(schedule))) is None:
        return None
    trace = "".join(f"{line}\n" for line in schedule.trace.as_python())
    form: Form = {**known[0], "words": ["schedule"] if trace else [], "schedule": trace}
    attempt = lineage.attempt("pass", "a schedule", [form], ["pipeline=default"]) if trace else None
    return Watch(attempt, then=lambda module: lineage.remember(module, [form]))


def _schedules(module: Any) -> None:
    observe(module.Schedule, __init__=_start, copy=_copy)
    module.Schedule.mod = property(observed(module.Schedule.mod.fget, _scheduled))


def _compact_buffers(args: Any) -> dict[Any, Any]:
    """Declares compact buffers for symbolic shapes, since TVM cannot parse the text of TE's broadcasting buffers."""
    from tvm import te, tir

    tensors = (x for x in args if isinstance(x, te.Tensor))
    unsized = (x for x in tensors if any(isinstance(size, tir.Var) for size in x.shape))
    return {x: tir.decl_buffer(x.shape, x.dtype, x.op.name) for x in unsized}


def _forms(program: Any, args: Any) -> list[Form]:
    """Returns the snapshots of a kernel. A TE schedule has no trace, so it is saved unscheduled and then lowered."""
    import tvm

    if not isinstance(program, getattr(tvm.te, "Schedule", ())):
        return lineage.forms_to_build(program)
    forms = []
    # Either snapshot may raise the same error that the build is about to raise.
    with contextlib.suppress(Exception):
        plain = lineage.own_form(tvm.te.create_prim_func(list(args)))
        forms += lineage.after(plain, left_out=["a schedule of TE"])
    with contextlib.suppress(Exception):
        forms += lineage.own_form(tvm.lower(program, args, binds=_compact_buffers(args)))
    return forms


def _begin(name: str, forms: list[Form], target: Any, pipeline: Any = None) -> Build:
    words = [f"pipeline={pipeline if isinstance(pipeline, str) else 'default'}"]
    words += builds.optional_words(lambda name: "." in name)
    return builds.begin(KERNELS, name, forms, words, target)


def _build(mod: Any, target: Any = None, pipeline: Any = None) -> Watch:
    return builds.watch(_begin("a kernel's build", lineage.forms_to_build(mod), target, pipeline))


def _older_build(inputs: Any, args: Any = None, target: Any = None, *_: Any, **__: Any) -> Watch:
    return builds.watch(_begin("tvm.build", _forms(inputs, args), target))


def _lower(inp: Any, args: Any = None, *_: Any, **__: Any) -> Watch:
    forms = _forms(inp, args)
    later = lineage.after(forms, left_out=["tvm.lower"])
    build = _begin("tvm.lower", forms, None)
    return builds.watch(build, lambda module: lineage.remember(module, later))


def _driver(module: Any) -> None:
    """Observes `tvm.build` and `tvm.lower`, except in releases with `tvm.compile`, where the driver only forwards."""
    lineage.WRITERS[KERNELS] = _file
    lineage.CRITICS[KERNELS] = flaw_of
    if not hasattr(module, "compile"):
        observe(module, build=_older_build, lower=_lower)


def _function(library: Any, name: str = "", *_: Any, **__: Any) -> Watch | None:
    if (build := builds.build_of(library)) is None or build.compiler != KERNELS:
        return None

    def run(*given: Any) -> Watch:
        inputs = record.store_positional(given)

        def written(_: None) -> list[Any]:
            """Returns the arguments that the kernel changed, since an input would be mistaken for a reference."""
            arrays = record.arrays_in(given)
            pairs = zip(arrays, inputs.values())
            return [x for x, before in pairs if record.store_array(x) != before] or arrays[-1:]

        return Watch(build.run(inputs, name), outputs=written)

    return Watch(then=lambda function: observed(function, run))


HOOKS: Hooks = {
    "tvm.*tir.schedule.schedule": _schedules,
    "tvm.tir*.build": lambda module: observe(module, build=_build),
    "tvm.driver.build_module": _driver,
    "tvm.runtime.module": lambda module: observe(module.Module, get_function=_function),
}
