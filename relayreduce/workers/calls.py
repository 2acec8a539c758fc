"""Describes a call of a worker's function and its reply, typed by that function's own signature."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, ParamSpec, TypeVar

from relayreduce.errors import NoAnswerError, SetupError
from relayreduce.oracle.symptom import gist
from relayreduce.oracle.timing import Usage
from relayreduce.workers import memory
from relayreduce.workers.remote.messages import Answer, Call, ErrorKind, Note

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Request(Generic[Result]):
    call: Call


def request(
    function: Callable[Parameters, Result],
    *arguments: Parameters.args,
    **keywords: Parameters.kwargs,
) -> Request[Result]:
    return Request(Call(function=function, arguments=arguments, keywords=keywords))


@dataclass(frozen=True)
class Reply(Generic[Result]):
    status: Literal["ok", "error", "crash", "timeout", "runaway"]
    _result: Result
    notes: Sequence[Note] = ()
    usage: Usage = field(default_factory=Usage)
    # The remaining fields are those of `messages.Error`.
    kind: ErrorKind = "exception"
    message: str = ""
    log: str = ""
    where: str = ""
    place: str = ""
    module: str = ""

    @staticmethod
    def of(answer: Answer, notes: Sequence[Note]) -> Reply[Any]:
        if "broken" in answer:
            raise SetupError(answer["broken"])
        if "error" in answer:
            return Reply("error", None, notes, **answer["error"])
        return Reply("ok", answer["result"], notes)

    @property
    def result(self) -> Result:
        """Raises unless the call succeeded, so that a failure is never read as an answer."""
        if not self.is_ok:
            raise NoAnswerError(f"a worker gave no answer: {self.cause}")
        return self._result

    @property
    def is_ok(self) -> bool:
        return self.status == "ok"

    @property
    def is_out_of_memory(self) -> bool:
        """SIGKILL means out of memory. A failed allocation does only under a ulimit, as its size may be a bug."""
        said = self.message + self.log
        is_denied = re.search("MemoryError|bad_alloc|LLVM ERROR: out of memory", said)
        return self.message == "SIGKILL" or bool(is_denied and memory.is_capped())

    @property
    def cause(self) -> str:
        return self.message if self.kind == "refused" else gist(self.message, self.log)
