"""Earlier calls of one prepared model.

Each is the case rebuilt with a few answers changed, so the recipe keeps it valid. A change is kept
only if it leaves the model as it was, which means that it reached the inputs alone.
"""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from convfuzz_strategies.cases.seeded import Builder, rebuilt
from convfuzz_strategies.drawing.choices import Answers, Choice, Chooser
from convfuzz_strategies.drawing.graph import CALLS, SEEDS, Case

_TRIES = 3
_MOST_OPTIONS = 24
_SIZE = re.compile(r"(.*)\.(?:size\[(\d+)\]|empty)")
_IN_THE_MODEL = re.compile(
    r"(/op|dtype\d*|\.(form|symbolic|source|returned|values|rank|given|wanted|count|empty))$"
    r"|\.size\["
)
_CALL = re.compile(r"call-(\d+)\.(.*)")


def draw_count(chooser: Chooser) -> int:
    return chooser.pick(CALLS, (1, 2, 3), (90, 8, 2))


def earlier_calls(chooser: Chooser, builder: Builder, case: Case, count: int) -> list[Case]:
    """In order. Each is drawn from the one after it, so that dropping the first keeps the rest."""
    calls = [case]
    for back in range(1, count + 1):
        calls.insert(0, _before(chooser, builder, calls[0], f"call-{back}."))
    return calls[:-1]


def as_last(answers: Answers, back: int) -> dict[str, Any]:
    """The answers about calls, for a case that ends so many calls sooner."""
    moved = {CALLS: answers[CALLS] - back}
    for label, value in answers.items():
        if (match := _CALL.fullmatch(label)) and int(match[1]) > back:
            moved[f"call-{int(match[1]) - back}.{match[2]}"] = value
    return moved


def _before(chooser: Chooser, builder: Builder, case: Case, prefix: str) -> Case:
    def same_model(answers: Answers) -> Case | None:
        other = rebuilt(builder, answers)
        return other if other and other.serialized == case.serialized else None

    way = chooser.pick(prefix + "inputs", ("same", "shifted", "drawn"), (1, 2, 7))
    answers = _with_inputs(case, way)
    changes = _changes(case)
    for _ in range(_TRIES if chooser.drawing else 1):
        weights = [6 if ".size[" in label else 2 for label in changes]
        label = chooser.pick(prefix + "change", [None, *changes], [1 + sum(weights) // 4, *weights])
        if label is None:
            break
        choice = changes.pop(label)
        options = [option for option in choice.options[:_MOST_OPTIONS] if option != choice.value]
        odds = [max(4 - index, 1) for index in range(len(options))]
        if other := same_model(
            answers | {label: chooser.pick(prefix + "change.to", options, odds)}
        ):
            return other
        chooser.forget(prefix + "change")
    return same_model(answers) or same_model(_with_inputs(case, "same")) or case


def _with_inputs(case: Case, way: str) -> dict[str, Any]:
    """The answers that keep the model's constants, and give its inputs these values."""
    answers = {**case.answers, **case.data}
    answers["seed"] = (answers.get("seed", 0) + 1) % len(SEEDS)
    for label, array in case.data.items():
        operand = label.removesuffix(".data")
        if answers.get(f"{operand}.form") != "input":
            continue
        if way == "shifted":
            answers[label] = np.asarray(
                ~array if array.dtype == bool else array + np.ones_like(array)
            )
        elif way == "drawn":
            del answers[label]
            answers[f"{operand}.values"] = "uniform"
    return answers


def _changes(case: Case) -> dict[str, Choice]:
    """The choices that may decide a symbolic size, or an input that steers the op."""
    operands = (t for view in case.nodes for t in (*view.inputs, *view.extras) if t)
    steered = any(t.origin or (t.form == "input" and (t.parameter or not t.rank)) for t in operands)
    attributes = {name for view in case.nodes for name in view.schema.attributes}

    def may_change(label: str) -> bool:
        if size := _SIZE.fullmatch(label):
            last = case.answers.get(f"{size[1]}.rank", 0) - 1
            which = case.answers.get(f"{size[1]}.symbolic", "")
            return which == "all" or size[2] == {"first": "0", "last": str(last)}.get(which, "")
        name = label.rpartition("/")[2].partition("[")[0]
        return steered and not _IN_THE_MODEL.search(label) and name not in attributes

    choices = (c for c in case.choices if "/" in c.label and len(c.options) > 1)
    return {choice.label: choice for choice in choices if may_change(choice.label)}
