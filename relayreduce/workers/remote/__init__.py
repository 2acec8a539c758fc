"""What runs inside a worker.

The interpreter may be the user's: Python 3.9 or newer, any numpy, and no relayreduce. So these
modules import each other by relative name, and nothing else of the package.
"""
