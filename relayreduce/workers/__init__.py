"""Manages worker processes, which alone import a compiler or a runtime."""

from relayreduce.workers.calls import Reply, Request, request
from relayreduce.workers.pool import Runtime, Workers

__all__ = ["Reply", "Request", "Runtime", "Workers", "request"]
