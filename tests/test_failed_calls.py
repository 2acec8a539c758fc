"""When a call to a worker fails, an answer says less or is an error of ours. It never makes another claim."""

import itertools
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import CORPORA, shrink_case

import relayreduce
from relayreduce import SetupError
from relayreduce.runners.worker import checks
from relayreduce.workers import Workers, request
from relayreduce.workers.remote import wire

FAULT = request(checks.bytes_of, None)  # It raises in relayreduce's own code, in a real worker.
RESIZE = """<ir_version: 9, opset_import: ["" : 18]>
main (float[1,1,1,3] x) => (float[1,1,1,7] y) <float[4] scales = {1,1,1,2.5}> {
    wide = Resize (x, "", scales)
    y = Neg (wide)
}"""


class Calls:
    """Makes one call fail. Other calls get the reply that a real worker gave to the same request."""

    def __init__(self):
        self.real = Workers.call
        self.replies = {}
        self.made = 0
        self.failing = None

    def call(self, pool, runtime, asked, *arguments, **keywords):
        self.made += 1
        if self.made == self.failing:
            return self.real(pool, runtime, FAULT, 60)
        key = runtime, self.text_of(pool, asked.call)
        if key not in self.replies:
            self.replies[key] = self.real(pool, runtime, asked, *arguments, **keywords)
        return self.replies[key]

    @staticmethod
    def text_of(pool, call):
        path = call["arguments"][0] if call["arguments"] else None
        if isinstance(path, str) and path.endswith("repro.py"):  # Its folder is new each time.
            return Path(path).read_text(), repr(call["arguments"][1:])
        return wire.frame(call, pool._encode)


def claims_of(report):
    """Returns all that an answer asserts. What it leaves open is not among them."""
    witness = report["witness"] or {}
    single = {
        "symptom": (report["symptom"]["kind"], report["symptom"]["signature"]),
        "sides": (report["good"], report["bad"]),
        "verdict": None if report["verdict"] == "undecided" else report["verdict"],
        "layer": report["layer"],
        "sufficient": report["sufficient_passes"],
        "first wrong": witness.get("first_wrong"),
        "original passes": witness.get("original_passes"),
        "special values": witness.get("needs_special_values"),
    }
    claims = {(name, repr(value)) for name, value in single.items() if value is not None}
    for name in ("culprit_passes", "hiding_passes", "cures"):
        claims |= {(name, repr(entry)) for entry in report[name]}
    return claims


def relay_job():
    return shrink_case(CORPORA / "cores/fuse-times-zero", None)


def onnx_job():
    inputs = {"x": np.float32([[[[0, 1, 0]]]])}
    return relayreduce.shrink(onnx.parser.parse_model(RESIZE), inputs, jobs=1)


@pytest.mark.slow
@pytest.mark.parametrize("job", [relay_job, onnx_job])
def test_no_failed_call_turns_into_another_claim(job, monkeypatch):
    calls = Calls()
    monkeypatch.delenv("RELAYREDUCE_STRICT")
    monkeypatch.setattr(Workers, "call", lambda *given, **named: calls.call(*given, **named))
    job()  # This fills the caches that outlive a job.
    whole = job().report
    conditions = {condition["change"]: condition for condition in whole["conditions"]}
    assert whole["layer"] and whole["witness"]["original_passes"] and conditions
    answers = 0
    for calls.failing in itertools.count(1):
        calls.made = 0
        try:
            report = job().report
        except SetupError as error:
            assert "relayreduce" in str(error)
            continue
        if calls.made < calls.failing:
            break
        answers += 1
        assert claims_of(report) <= claims_of(whole), calls.failing
        if report["operators"] == whole["operators"]:
            known = [x for x in report["conditions"] if x["change"] in conditions]
            assert all(x == conditions[x["change"]] for x in known), calls.failing
    assert calls.failing > 20 and answers > 10
