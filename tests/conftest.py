import os

import pytest
from hypothesis import settings

from relayreduce.workers import Workers

os.environ["RELAYREDUCE_STRICT"] = "1"  # a pass that raises fails the test
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Some tests import onnxruntime themselves.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def workers():
    with Workers() as pool:
        yield pool
