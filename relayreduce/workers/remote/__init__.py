"""Holds the server inside a worker, and the code that the host and its workers share.

Like every `worker/` folder, this package may run under the user's Python 3.9+, with any numpy and no relayreduce.
"""
