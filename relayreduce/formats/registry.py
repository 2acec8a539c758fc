"""Tells the formats apart, mostly by content. A format's code is imported only once the format is chosen."""

from __future__ import annotations

from importlib import import_module

from relayreduce.errors import InputError
from relayreduce.formats import (
    keras,
    onnx,
    relax,
    relax_kernels,
    relay,
    script,
    tensorflow,
    tir,
    torch,
)
from relayreduce.formats.base import Format, Program
from relayreduce.formats.script.statements import SCRIPT_PASSES
from relayreduce.formats.source import Source
from relayreduce.oracle.sides import SCRIPT
from relayreduce.search.passes import PASSES, STRAND, Pass
from relayreduce.workers.host import Host

# The first format that recognises a file reads it, so the formats with the surest signatures come first.
_FORMATS = (torch, keras, onnx, tensorflow, relax_kernels, tir, relax, relay)
SUFFIXES = tuple(suffix for package in _FORMATS for suffix in package.SUFFIXES)


def every_pass() -> list[Pass]:
    from relayreduce.formats.tir.passes import KERNEL_PASSES

    return [*PASSES, STRAND, *KERNEL_PASSES, *SCRIPT_PASSES]


def read_program(source: Source, host: Host) -> Program:
    recognising = (package for package in _FORMATS if package.recognises(source))
    package = script if host.options.bad == SCRIPT else next(recognising)
    if host.options.schedule is not None and package is not tir:
        raise InputError(f"{source.name}: --schedule is for a module that holds only TIR kernels")
    if host.options.entry is not None and package not in (relax_kernels, tir, relax, relay):
        raise InputError(f"{source.name}: --entry is for a module of Relay, Relax or TIR")
    form: type[Format] = import_module(f"{package.__name__}.format").FORMAT
    return form.read(source, host)
