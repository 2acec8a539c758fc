"""Turns errors into messages and exit codes. Exit code 1 means "no failure", so no other error may use it."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import TextIO

from relayreduce.errors import InputError, RelayReduceError, SetupError


def explained(error: Exception) -> RelayReduceError:
    if isinstance(error, RelayReduceError):
        return error
    if hasattr(error, "format_message"):  # Typer exports no base class of its usage errors.
        return InputError(f"{error.format_message() or 'give a command'} (see --help)")
    detail = " ".join(str(error).split())[:300]
    if isinstance(error, MemoryError):
        return SetupError(f"out of memory. {detail}".strip())
    if isinstance(error, OSError):
        place = f"{error.filename}: " if error.filename else ""
        return SetupError(place + (error.strerror or detail))
    return SetupError(f"unexpected {type(error).__name__}: {detail} (-v shows where)")


def open_closed_streams() -> None:
    """Puts the null device in place of a closed stdin, stdout or stderr, which Python gives as None.

    They are opened in this order so that each gets its own descriptor, which a file would else take.
    """
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            stream = open(os.devnull, mode)  # noqa: SIM115
            os.set_inheritable(stream.fileno(), True)
            setattr(sys, name, stream)


def write(stream: TextIO, text: str) -> None:
    try:
        print(text, file=stream, flush=True)
    except OSError:  # The stream is replaced, or Python's final flush would change the exit code.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        raise


def show(text: str) -> None:
    try:
        write(sys.stdout, text)
    except OSError as error:
        raise SetupError(f"cannot write to stdout: {error.strerror}") from None


def complain(text: str) -> None:
    from relayreduce.report.markdown import printable

    with contextlib.suppress(OSError):
        write(sys.stderr, f"relayreduce: {printable(text)}")
