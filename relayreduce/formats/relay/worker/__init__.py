"""Parses Relay in a worker process, and describes the module as a graph."""

from relayreduce.workers.remote.stand_ins import modules_of

__getattr__ = modules_of(__name__)
