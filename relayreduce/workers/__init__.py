"""Worker processes: the only code that imports a compiler or a runtime."""

from relayreduce.workers.pool import Runtime, Workers
from relayreduce.workers.process import Reply

__all__ = ["Reply", "Runtime", "Workers"]
