"""Explains why a script's failure cannot be reduced, and what the user can do about it."""

from __future__ import annotations

import re
from collections.abc import Sequence

from relayreduce.capture.failures import Failure
from relayreduce.capture.messages import Complaint, Form
from relayreduce.capture.observation import Observation
from relayreduce.find.context import Question
from relayreduce.find.outcome import NothingFoundError
from relayreduce.oracle.symptom import TIMEOUT, gist
from relayreduce.workers.environments import install_command
from relayreduce.workers.remote.messages import Environment

_PACKAGES = {"PIL": "pillow", "cv2": "opencv-python", "sklearn": "scikit-learn", "yaml": "pyyaml"}
_DEVICE = re.compile(r"\b(cuda|rocm|opencl|vulkan|metal|hexagon|gpu|nvcc|nvidia)\b", re.I)
_LACKING_API = re.compile(
    r"(module|No module named|cannot import name \S+ from|type object) '(tvm|IRModule)\b"
)
# TVM 0.27 has neither tvm.relay nor tvm.tir.
_GONE_WITH_RELAY = re.compile(r"(module|from) 'tvm\.(relay|tir)\b")
_MISSING_MODULE = re.compile(r"No module named '(\w+)")
_MISSING_FILE = re.compile("FileNotFoundError|No such file|NO_SUCHFILE|File doesn't exist")
_NO_CONNECTION = re.compile("URLError|ConnectionError|HTTPError")
_ONLY_CPUS = (
    "Only CPU targets can be run: change it to llvm if the bug shows there too, "
    "or else give a --test that runs a candidate on the device"
)


def _other_release(tvm: Environment, message: str = "") -> str:
    """Advises on another TVM. A script may be older than both releases, so the two must not just name each other."""
    lead = f"It seems written for another TVM than {tvm['tvm']}"
    if tvm["ir"] == "Relay" and _GONE_WITH_RELAY.search(message):
        return f"{lead}: give --python with the reporter's, or bring that line up to date"
    other = "0.27 if that is newer" if tvm["ir"] == "Relay" else "0.19 if that is older"
    return f"{lead}: try --tvm {other}, or --python with the reporter's"


def _remedy(message: str, tvm: Environment, python: str) -> str:
    if _LACKING_API.search(message) or "is no longer supported" in message:
        return _other_release(tvm, message)
    if missing := _MISSING_MODULE.search(message):
        install = install_command(python, _PACKAGES.get(missing[1], missing[1]))
        return f"Put that module beside the script if it is the reporter's own, or else run `{install}`"
    if _MISSING_FILE.search(message):
        return "The script runs in its own folder: put the file there, or correct its path"
    if _NO_CONNECTION.search(message):
        return "Download what it needs, and let it read that from beside the script"
    if _DEVICE.search(message):
        return _ONLY_CPUS
    return ""


def lacks_something(seen: Observation) -> bool:
    """Tells whether a script stopped for want of a module, a file, a device or another release's API."""
    summaries = [_error_summary(complaint) for complaint in seen.complaints[:1]]
    lacks = (_LACKING_API, _MISSING_MODULE, _MISSING_FILE, _NO_CONNECTION, _DEVICE)
    return any(lack.search(summary) for lack in lacks for summary in summaries)


def _error_summary(complaint: Complaint) -> str:
    """Summarises an error. A script that calls exit() has usually printed why, so its last line is added."""
    error = complaint["error"]
    if not error["message"].startswith("SystemExit"):
        return gist(error["message"], error["log"])
    printed = [line.strip() for line in error["log"].splitlines() if line.strip()]
    last_words = f", after printing {printed[-1][:300]!r}" if printed else ""
    return error["message"].strip() + last_words


def own_failure(name: str, seen: Observation, tvm: Environment, python: str) -> str:
    """Explains why a script failed outside any TVM import, pass, build or comparison of results."""
    if not seen.complaints:
        assert seen.death is not None
        if seen.death.kind == TIMEOUT:
            return f"{name} had not ended, with {seen.death.message}. Raise --timeout"
        return (
            f"{':'.join(map(str, [name, *seen.last_lines[:1]]))}: it ends with {seen.death.message}"
        )
    complaint = seen.complaints[0]
    error = complaint["error"]
    summary = _error_summary(complaint).rstrip(".")
    remedy = _remedy(summary, tvm, python)
    if not remedy and complaint["is_assertion"] and "SystemExit" not in summary:
        remedy = "To shrink by such a check, give it as --test"
    place = f"{name}:{complaint['line']}" if complaint["line"] else name
    if error["place"] and not remedy:
        return f"{place}: TVM raises {summary} in {error['place']}, and no smaller form of the script was seen to"
    return f"{place}: the script fails for a reason of its own: {summary}. {remedy or 'Mend that first'}"


def differing_modules(name: str, seen: Observation, errors: Sequence[Exception]) -> str:
    complaint = seen.complaints[0]
    tried = "".join(f" {str(error).rstrip('.')}." for error in errors[:1])
    return (
        f"{name}:{complaint['line']}: a comparison of two modules fails, but no wrong value, wrong type or "
        f"error of a build was found with it.{tried} To shrink by the comparison itself, "
        "give a TVM on which it holds (--good tvm=RELEASE), or give it as --test"
    )


def passes_elsewhere(seen: Observation, failure: Failure) -> list[str]:
    """Names the passes that the script applied to another program, since it may have used their results."""
    programs = {form["program"] for form in failure.step.attempt["forms"]}
    return [
        f"At line {step.attempt['line']}, the script applies {step.attempt['name']} to another program"
        for step in seen.steps
        if step.attempt["stage"] == "pass"
        and programs.isdisjoint(form["program"] for form in step.attempt["forms"])
    ][-2:]


def described(failure: Failure) -> str:
    if failure.symptom is None or failure.symptom.is_wrong_result:
        return "a result is wrong"
    return f"{failure.step.attempt['name']} fails ({failure.symptom})"


def unrepeated(format_name: str, question: Question, form: Form, error: Exception) -> str:
    """Explains that a replay missed the script's failure, and how it differed, which is often the script's mistake."""
    if isinstance(error, NothingFoundError) and "not well formed" in form["remark"]:
        return form["remark"]  # TVM's own text of such a kernel is another kernel.
    reason = error.outcome.explanation if isinstance(error, NothingFoundError) else error
    sentences = [f"Repeated in {format_name}, {reason}", form["remark"]]
    if question.conversions:
        converted = f"converted {', '.join(question.conversions[:4])}"
        sentences.append(
            f"Its tensors are not of the types that the program declares ({converted})"
        )
    return ". ".join(filter(None, sentences))


def unreadable(name: str, form: Form, error: Exception) -> str:
    """Explains why a snapshot cannot be read. TVM has just written it, so no other release would help."""
    reason = re.sub(rf"^{re.escape(name)}[:\d]* | If it is for a newer TVM.*", "", str(error))
    reason = re.sub(r"^TVM \S+ rejects it", "TVM cannot parse its own text of the program", reason)
    if "cannot parse" in reason and form["remark"]:
        return form["remark"]
    return reason[0].upper() + reason[1:]


def obstacle(failure: Failure, tvm: Environment, python: str) -> str:
    """Returns the reason why a script's failure cannot be replayed at all, or "" if a replay can be tried."""
    step = failure.step
    # A TVM without a code generator for the device says that it "is not enabled".
    needs_device = (
        step.symptom is None
        or step.attempt["stage"] == "run"
        or "is not enabled" in step.symptom.message
    )
    if step.attempt["device"] and needs_device:
        return f"Its target is {step.attempt['device']}, and all passes end well. {_ONLY_CPUS}"
    if step.symptom is not None and _MISSING_MODULE.search(step.symptom.message):
        return _remedy(step.symptom.message, tvm, python)
    if not step.attempt["forms"]:
        is_import = step.attempt["stage"] == "import"
        advice = "Export the model to ONNX, and import that" if is_import else ""
        return f"No format reads that kind of program. {advice}".removesuffix(". ")
    return ""
