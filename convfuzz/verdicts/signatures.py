"""What is left of an error or a crash without addresses, sizes and names."""

from __future__ import annotations

import re

from convfuzz.sandbox.process import CallError
from convfuzz.verdicts.verdict import Kind, Symptom
from convfuzz_strategies.drawing.graph import Case

_DTYPES = r"\b(?:\w+\.)?(?:bool(?:ean)?|(?:un)?signed char|double|float|short|long|int|half)\b"
_AXES = r"\b(?:height|width|depth|pad_(?:top|bottom|left|right|front|back)|(?:in|out)_[hwd])\b"
_RULES = [
    (re.compile(pattern, re.IGNORECASE), replacement)
    for pattern, replacement in (
        (r"\[Hint:.*|\(at [^)]*\).*", ""),  # Paddle's C++ condition and source line.
        (r"kernel `\w+`", "kernel #"),  # A dtype that one kernel lacks, the next one lacks too.
        (r"(?:/[\w.+@~-]+){2,}/?", "#"),
        (r"[^\s,;()\[\]{}'\"=]*(?:\d|[^\x00-\x7f])[^\s,;()\[\]{}'\"=]*", "#"),
        (_DTYPES + r"|\b(?:nan|inf)\b", "#"),
        (_AXES, "#"),
        (r"-#|'#'|`#`", "#"),
        (r"#(?:[\s,.:x]+#)+", "#"),
        (r"[\[(][\s,#]*[\])]", "#"),
        (r"#(?:[\s,.:]*#)+", "#"),
        (r"#[.:]+", "#"),  # A word with a digit has taken these with it.
    )
]
_NATIVE_FRAME = re.compile(r"^\d+\s+(?:\S+ )?((?:\w+::)+\w+)", re.MULTILINE)
_UNBOUND = re.compile(r"cannot access local variable ('\w+') where .*")
_LENGTH = 160
_MUTATIONS = {"InputChanged": "an input", "ResultChanged": "an earlier result"}
"""What the service raises in the name of a target."""
_LAYER_METHODS = ("__init__", "__call__", "forward")
"""Generated code makes one wrong call in any of these, as its operands are constants or not."""


def symptom_of(failure: CallError, case: Case) -> Symptom:
    if failure.how == "timeout":
        return Symptom(Kind.TIMEOUT)
    if failure.exception in _MUTATIONS:
        return Symptom(Kind.MUTATION, _MUTATIONS[failure.exception])
    if failure.how == "died":
        frames = [f for f in _NATIVE_FRAME.findall(failure.trace) if not f.startswith("std::")]
        # Below Paddle's C++ interface, one fault is in other frames for other shapes and dtypes.
        frames = [f for f in frames if f.startswith("paddle::experimental::")] or frames
        return Symptom(Kind.CRASH, failure.message + (f" in {frames[-1]}" if frames else ""))
    text = " ".join(failure.message.split())
    if failure.exception == "KeyError" and " " in text:
        text = text.strip("'\"")  # Its quotes depend on those within the message.
    exception = failure.exception
    if exception == "UnboundLocalError":  # It is a NameError if the name is assigned nowhere.
        exception, text = "NameError", _UNBOUND.sub(r"name \1 is not defined", text)
    function = "the layer" if failure.function in _LAYER_METHODS else failure.function
    function = "<op>" if any(node.op == function for node in case.nodes) else function
    signature = f"{exception} in {function}: {_without_particulars(text, case)}"
    return Symptom(Kind.ERROR, signature.removesuffix(": "))


def _without_particulars(text: str, case: Case) -> str:
    """Messages tend to quote the model's op types and tensor names."""
    for name in (name for node in case.model.graph.node for name in (*node.input, *node.output)):
        text = text.replace(f"'{name}'", "'#'") if name else text
    for op in {node.op for node in case.nodes}:
        text = re.sub(rf"\b{re.escape(op)}\b", "<op>", text)
    for pattern, replacement in _RULES:
        text = pattern.sub(replacement, text)
    return text.strip()[:_LENGTH].rstrip(". ")
