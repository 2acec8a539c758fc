"""Checks that the workers' torch suits the model, and that the model's operators are safe to call."""

from __future__ import annotations

from collections.abc import Iterable

from packaging.version import Version

from relayreduce.errors import InputError, SetupError
from relayreduce.formats.torch.calls import Schemas
from relayreduce.formats.torch.spelling import NUMBER_FUNCTIONS
from relayreduce.formats.torch.worker import operators, startup
from relayreduce.workers import request
from relayreduce.workers.environments import install_command
from relayreduce.workers.host import Host

USUAL_RELEASE, _OLDEST_RELEASE = Version("2.13.0"), Version("2.6")
_WITH_BODIES = "cond while_loop map_impl scan associative_scan flex_attention wrap_with_autocast"
_KNOWN = {
    *NUMBER_FUNCTIONS,
    *(f"higher_order.{name}" for name in [*_WITH_BODIES.split(), "wrap_with_set_grad_enabled"]),
}
_ON_FILES = ("from_file", "save")


def _only_computes(op: str) -> bool:
    """Returns whether an operator is safe to call. Outside `aten` and `prims`, operators may open files and sockets."""
    library, name, *_ = op.split(".")
    return op in _KNOWN or (library in ("aten", "prims") and name not in _ON_FILES)


def schemas_of(host: Host, ops: Iterable[str], saved_by: str | None) -> Schemas:
    """Returns the schemas of `ops`, once the workers' torch suits `saved_by`, the release that saved the model."""
    ops = sorted(set(ops))
    for op in (op for op in ops if not _only_computes(op) and not host.options.trust):
        raise InputError(f"it calls {op}, which may do more than compute. That needs --trust")
    is_usable = saved_by is not None and Version(saved_by) >= _OLDEST_RELEASE
    wanted = Version(saved_by) if saved_by and is_usable else USUAL_RELEASE
    host.require_torch(str(wanted))
    runtime = host.tvm_runtime(startup.start)

    def advice() -> str:
        other_way = "" if host.options.tvm else ", or use --tvm 0.27, which installs it"
        return f"Run `{install_command(runtime.python, f'torch=={wanted}')}`{other_way}"

    greeting = host.workers.greeting(runtime)
    if not greeting.is_ok and greeting.module.partition(".")[0] == "torch":
        raise SetupError(f"{runtime.python} has no torch that works ({greeting.cause}). {advice()}")
    installed = Version(host.environment(runtime)["torch"])
    mismatch = f"{runtime.python} has torch {installed}, and the model is from torch {saved_by}"
    # With --tvm, an older torch is only installed when no newer one is released, so try the older one.
    least = wanted if is_usable and not host.options.tvm else _OLDEST_RELEASE
    if installed.release[:2] < least.release[:2]:
        raise SetupError(f"{mismatch}. {advice()}")
    asked = [op for op in ops if op not in _KNOWN]
    schemas = host.ask(runtime, request(operators.schemas, asked)).result
    is_other = is_usable and installed.release[:2] != wanted.release[:2]
    for op in (op for op in asked if op not in schemas):
        if is_other and op.startswith("aten."):
            raise SetupError(f"{mismatch}, which has {op}. {advice()}")
        raise InputError(f"it calls {op}, which is no operator of torch {installed} itself")
    if is_other:
        host.say(f"{mismatch}. If the bug does not show, try that release")
    return schemas
