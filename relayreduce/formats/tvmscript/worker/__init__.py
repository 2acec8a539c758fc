"""Runs in a worker: parses TVMScript, and infers its types."""

from relayreduce.workers.remote.stand_ins import modules_of

__getattr__ = modules_of(__name__)
