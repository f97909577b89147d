"""Cuts a failing graph down to the fewest nodes that still fail."""

from __future__ import annotations

from typing import Any

from convfuzz.triage.shrinking import Shrinker
from convfuzz_strategies.cases.seeded import NODE
from convfuzz_strategies.drawing.choices import Answers
from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.graphs.grower import NEUTRAL


def slots(case: Case) -> list[str]:
    """The label prefix of each node, in order."""
    return [c.label.removesuffix("op") for c in case.choices if c.label.endswith("/op")]


def _pinned(case: Case) -> dict[str, Any]:
    """The answers with all values written out, so that removing a node changes no other."""
    return {**case.answers, **case.data}


def lone_answers(case: Case, slot: str) -> Answers:
    """The answers that make one node of a graph a one-node case, with its real operands."""
    answers = _pinned(case)
    lone = {label: value for label, value in answers.items() if "/" not in label}
    for label, value in answers.items():
        if label.startswith(slot):
            if label.endswith(".source") and value:
                value = value.replace(slot, NODE)
            lone[NODE + label.removeprefix(slot)] = "input" if _is_chain(label, value) else value
    return lone


def _is_chain(label: str, value: Any) -> bool:
    return label.endswith(".form") and value == "computed"


def drop_nodes(shrinker: Shrinker) -> None:
    """A node that is cut out leaves its results behind, as inputs of the nodes that read them."""
    step = max(len(slots(shrinker.best)) // 2, 1)
    while True:
        before = present = slots(shrinker.best)
        for end in range(len(present), 0, -step):
            cut = {f"{slot}op": None for slot in present[max(end - step, 0) : end]}
            shrinker.attempt(_pinned(shrinker.best) | cut)
        for slot in slots(shrinker.best) if step == 1 else ():
            shrinker.attempt(_bypassing(shrinker.best, slot))
        if step == 1 and slots(shrinker.best) == before:
            return
        step = max(step // 2, 1)


def _bypassing(case: Case, slot: str) -> Answers:
    """Without a node in the middle of a chain: its readers read its first operand instead."""
    answers = _pinned(case)
    source = answers.get(f"{slot}in0.source")
    readers = [label for label in answers if label.endswith(".source")]
    moved = {label: source for label in readers if answers[label] == f"{slot}out0"}
    return answers | moved | {f"{slot}op": None}


def neutralise(shrinker: Shrinker) -> None:
    """Replace by the neutral op each node that the fault needs only as some neighbour."""
    for slot in slots(shrinker.best):
        answers = _pinned(shrinker.best)
        sources = {k: v for k, v in answers.items() if k.endswith(".source") and v}
        read = [v for label, v in sources.items() if label.startswith(slot) and "/out" in v]
        readers = [label for label, v in sources.items() if v == f"{slot}out0"]
        neutral = {k: v for k, v in answers.items() if not k.startswith(slot)}
        neutral[f"{slot}op"] = NEUTRAL
        if read:
            neutral[f"{slot}in0.source"] = read[0]
        elif readers:
            array = answers[readers[0].removesuffix("source") + "data"]
            sizes = {f"{slot}in0.size[{axis}]": size for axis, size in enumerate(array.shape)}
            neutral |= sizes | {f"{slot}in0.rank": array.ndim, f"{slot}in0.data": array}
            neutral[f"{slot}dtype"] = array.dtype.name
        shrinker.attempt(neutral)
