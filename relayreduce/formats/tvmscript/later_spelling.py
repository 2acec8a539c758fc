"""Recognises the TVMScript that TVM's main branch has had since 0.27, in order to say so."""

from __future__ import annotations

import re

from relayreduce.errors import InputError, SetupError
from relayreduce.formats.pasted import Passage
from relayreduce.formats.tvmscript.worker import text as tvmscript
from relayreduce.runners.frontend import Frontend
from relayreduce.workers import request
from relayreduce.workers.host import Host

_NAME = re.compile(
    r"(?m)^[^#\n]*?(?<![\w.])"
    r"(Ts\.(?:function|prim_func|sblock)|T\.(?:function|Tensor|alloc_tensor)|[IT]\.dynamic)\b"
)


def require_known_spelling(passage: Passage, name: str, host: Host, frontend: Frontend) -> None:
    if (found := _NAME.search(passage.text)) is None:
        return
    line = passage.part(found.start(), found.end()).first_line
    lead = f"{name}:{line}: `{found[1]}` is TVMScript as TVM has written it since after 0.27"
    runtime = host.tvm_runtime(frontend.start)
    version = host.environment(runtime)["tvm"]
    reply = host.ask(runtime, request(tvmscript.has_name, found[1]))
    if reply.is_ok and not reply.result:
        raise InputError(
            f"{lead}, and TVM {version} has no such name. relayreduce reads the spellings of "
            "TVM 0.19 to 0.27, with `@T.prim_func` and `T.Buffer`"
        )
    raise SetupError(
        f"{lead}. relayreduce cannot read that spelling yet, so this says nothing about the program"
    )
