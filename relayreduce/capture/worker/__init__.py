"""Runs a user's script in a worker process, and observes every call that the script makes into TVM."""

from relayreduce.workers.remote.stand_ins import modules_of

__getattr__ = modules_of(__name__)
