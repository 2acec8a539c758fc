"""Reads, writes, runs and imports a TensorFlow graph in a worker process."""

from relayreduce.workers.remote.stand_ins import modules_of

__getattr__ = modules_of(__name__)
