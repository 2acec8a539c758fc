"""Asks a worker to interpret a kernel or to try a schedule on it, and caches the answers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from relayreduce.cache import Cache
from relayreduce.errors import NoAnswerError, SetupError
from relayreduce.graph import Tensor
from relayreduce.graph.code import Flaw, Severity
from relayreduce.graph.model import digest_of
from relayreduce.runners.messages import Meaning, Refusal, faulty, unchecked
from relayreduce.runners.tir.trace import Trace
from relayreduce.runners.tir.worker import stock
from relayreduce.workers import Reply, Request, request
from relayreduce.workers.calls import Result
from relayreduce.workers.host import Host
from relayreduce.workers.remote.messages import Call, Environment

_KEPT_BYTES, _LEAST_BYTES, _KEPT_REFUSALS = 1 << 26, 1 << 13, 4000
MALFORMED = "malformed"


def _bytes(meaning: Meaning) -> int:
    arrays = [*(meaning["outputs"] or ()), *meaning["allocated"].values()]
    return max(sum(array.nbytes for array in arrays), _LEAST_BYTES)


def flaws_of(meaning: Meaning) -> list[Flaw]:
    if meaning["fault"] is not None:
        return [Flaw(*meaning["fault"], Severity.FATAL)]
    return [Flaw(kind, text) for kind, text in meaning["doubts"].items()]


class KernelInterpreter:
    def __init__(self, host: Host, start: Callable[[], Environment]) -> None:
        self.host, self._start = host, start
        self._meanings = Cache[Meaning](_KEPT_BYTES, _bytes)
        self._refusals = Cache[tuple[Refusal | None]](_KEPT_REFUSALS)

    def _ask(self, question: Request[Result]) -> Reply[Result]:
        return self.host.ask(self.host.tvm_runtime(self._start), question)

    def run(
        self,
        load: Call,
        entry: str,
        inputs: Sequence[Tensor],
        *,
        blank: Sequence[int] = (),
        trace: Trace | None = None,
        is_applied: bool = False,
    ) -> Meaning:
        """Interprets a kernel. The parameters at the positions in `blank` are uninitialised outputs."""
        steps = trace.steps if trace and is_applied else []
        is_scheduled = bool(trace and trace.lines)
        arrays: Mapping[str, Tensor] = {str(at): tensor for at, tensor in enumerate(inputs)}

        def ask() -> Meaning:
            question = request(stock.meaning, load, entry, steps, arrays, list(blank), is_scheduled)
            try:
                reply = self._ask(question)
            except NoAnswerError as error:
                return unchecked(f"failed ({error})")
            if reply.is_ok:
                return reply.result
            if reply.kind == "import":
                raise SetupError(f"the interpreter cannot start: {reply.cause}")
            return faulty((MALFORMED, f"TVM rejects it: {reply.cause}"))

        return self._meanings.fetch(digest_of(load, entry, steps, inputs, blank, is_scheduled), ask)

    def refusal(self, load: Call, entry: str, trace: Trace) -> Refusal | None:
        """Returns the step that TVM refuses, if any. A crash in the schedule is no refusal, since it may be the bug."""
        question = request(stock.refusal, load, entry, trace.steps)
        key = digest_of(load, entry, trace)

        def ask() -> tuple[Refusal | None]:
            reply = self._ask(question)
            return (reply.result if reply.is_ok else None,)

        return self._refusals.fetch(key, ask)[0]
