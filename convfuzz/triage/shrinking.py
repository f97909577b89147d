"""Moves a failing case toward the plainest one that still fails.

Hypothesis's shrinker works on the drawn bytes, and so reaches different cases from different
seeds. This one works on labelled answers and tries them in a fixed order, so that one fault
shrinks to one case, and gets one id.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from convfuzz_strategies.cases.seeded import Builder, rebuilt
from convfuzz_strategies.drawing.choices import Answers, Choice
from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.drawing.schemas import FLOATS
from convfuzz_strategies.usage.variation import is_usage

_ROUNDS = 6
_OPTIONS_TRIED = 10
_MOST_PAIRS = 40
_ITEM = re.compile(r"(.*)\[(\d+)\]")
_PLACE = re.compile(r"axis|axes\[|perm\[|\.empty")
_SIMPLE_VALUES = (1, -1, 0, 2, -2, 0.5, -0.5, 1.5, 2.5, 3, -3, 0.1, 100, -100)


def fingerprint(case: Case) -> bytes:
    inputs = (array for call in (*case.earlier, case) for array in call.feeds.values())
    arrays = (repr(array.shape).encode() + array.tobytes() for array in inputs)
    return case.serialized + bytes([len(case.earlier)]) + b"".join(arrays)


def answering(answers: Answers, label: str, value: Any) -> dict[str, Any]:
    """The answers with one changed. A new value profile replaces given values."""
    changed = {**answers, label: value}
    if label.endswith(".values"):
        changed.pop(label.removesuffix("values") + "data", None)
    return changed


class Shrinker:
    def __init__(self, builder: Builder, case: Case, fails: Callable[[Case], bool]) -> None:
        self.builder, self.best, self._fails = builder, case, fails
        self._visited = {fingerprint(case)}

    def attempt(self, answers: Answers) -> bool:
        """Move to the case that these answers give, if it fails and is not a step back."""
        case = rebuilt(self.builder, answers)
        if case is None:
            return False
        key = fingerprint(case)
        if key != fingerprint(self.best) and (key in self._visited or not self._fails(case)):
            return False
        self._visited.add(key)
        self.best = case
        return True

    def shrink(self) -> Case:
        self._end_sooner()
        # With its values written out, the case no longer depends on the seed.
        self.attempt({**self.best.answers, **self.best.data, "seed": 0})
        self._reset_groups()
        for _ in range(_ROUNDS):
            before = fingerprint(self.best)
            self._end_sooner()
            self._plain_values()
            self._lower_choices()
            self._drop_axes()
            self._drop_items()
            self._crop()
            if fingerprint(self.best) == before:
                self._plain_values(ramps_too=True)
                self._lower_pairs()
            if fingerprint(self.best) == before:
                break
        self._simplify_elements()
        return self.best

    def _end_sooner(self) -> None:
        """The call that fails may be an earlier one."""
        any(self.attempt(call.answers) for call in self.best.earlier)

    def _raised(self) -> list[Choice]:
        """The choices whose answer is not the plainest."""
        return [c for c in self.best.choices if c.value != c.options[0] and c.label != "seed"]

    def _without(self, dropped: Callable[[str], bool]) -> dict[str, Any]:
        structural = (".op", "/op", ".source")
        answers = self.best.answers
        return {k: v for k, v in answers.items() if k.endswith(structural) or not dropped(k)}

    def _reset_groups(self) -> None:
        """Long strides first, since most of a drawn case has nothing to do with the fault."""
        groups: list[Callable[[str], bool]] = [
            lambda label: True,
            lambda label: label != "opset",
            lambda label: is_usage(label),
            lambda label: label.endswith((".data", ".values")),
            lambda label: label == "names" or label.endswith((".form", ".symbolic", ".empty")),
            lambda label: ".size[" in label,
        ]
        for group in groups:
            self.attempt(self._without(group))

    def _lower_choices(self) -> None:
        done: set[str] = set()
        while choice := next((c for c in self._raised() if c.label not in done), None):
            done.add(choice.label)
            place = choice.options.index(choice.value)
            moves = (self._lowered(choice, index) for index in range(min(place, _OPTIONS_TRIED)))
            if any(moves) or place <= _OPTIONS_TRIED or not self._lowered(choice, place - 1):
                continue
            # A long axis or a large count shrinks to its boundary.
            passing, failing = _OPTIONS_TRIED - 1, place - 1
            while failing - passing > 1:
                middle = (passing + failing) // 2
                passing, failing = (
                    (passing, middle) if self._lowered(choice, middle) else (middle, failing)
                )

    def _lowered(self, choice: Choice, index: int) -> bool:
        return self.attempt(answering(self.best.answers, choice.label, choice.options[index]))

    def _lower_pairs(self) -> None:
        """Some answers can only move together: a kernel and the input that it must fit in."""
        pairs = itertools.combinations(self._raised(), 2)
        for pair in itertools.islice(pairs, _MOST_PAIRS):
            answers = self.best.answers
            for label, options, value in pair:
                answers = answering(answers, label, options[options.index(value) - 1])
            if self.attempt(answers):
                return

    def _drop_axes(self) -> None:
        """Remove an axis from the middle, which lowering the rank cannot do."""
        for label in [c.label for c in self._raised() if c.label.endswith(".rank")]:
            axis = self.best.answers.get(label, 0)
            while (axis := min(axis, self.best.answers.get(label, 0)) - 1) >= 0:
                if self.best.answers[label] > 1:
                    any(map(self.attempt, self._without_axis(label, axis)))

    def _without_axis(self, rank_label: str, axis: int) -> Iterator[Answers]:
        answers = self.best.answers
        node, rank = rank_label.rpartition("/")[0], answers[rank_label]
        smaller: dict[str, Any] = {}
        for label, value in answers.items():
            item = _ITEM.fullmatch(label)
            if not label.startswith(node):
                smaller[label] = value
            elif item and item[1].endswith(".size"):
                if (index := int(item[2])) != axis:
                    smaller[f"{item[1]}[{index - (index > axis)}]"] = value
            elif label.endswith(".rank") and value == rank:
                smaller[label] = rank - 1
            elif label.endswith(".data") and value.ndim == rank and value.size:
                smaller[label] = value.take(0, axis)
            else:
                smaller[label] = value
        yield smaller
        # Axes and other answers that count positions move with it, from whichever end they count.
        places = {
            label: value
            for label, value in smaller.items()
            if label.startswith(node) and _PLACE.search(label) and type(value) is int
        }
        later = {label: value - 1 for label, value in places.items() if value > axis}
        yield smaller | later
        yield smaller | later | {k: v + 1 for k, v in places.items() if v < min(axis - rank, -1)}

    def _drop_items(self) -> None:
        """Remove an item from the front of some lists, which lowering their count cannot do."""
        for label in [c.label for c in self._raised() if c.label.endswith(".count")]:
            node = label.rpartition("/")[0]
            for index in reversed(range(self.best.answers.get(label, 0) - 1)):
                answers = self.best.answers
                items = (_ITEM.fullmatch(k) for k in answers if k.startswith(node))
                moved = {
                    f"{item[1]}[{int(item[2]) - 1}]": answers[item[0]]
                    for item in items
                    if item and not item[1].endswith(".size") and int(item[2]) > index
                }
                if moved and label in answers:
                    self.attempt({**answers, **moved, label: answers[label] - 1})

    def _crop(self) -> None:
        """Cut values off the front, since lowering a size cuts them off the back."""
        for label in [label for label in self.best.data if label in self.best.answers]:
            for axis in range(self.best.data.get(label, np.zeros(())).ndim):
                size_label = f"{label.removesuffix('data')}size[{axis}]"
                while (array := self.best.data.get(label)) is not None and axis < array.ndim:
                    size = array.shape[axis]
                    kept = [n for n in dict.fromkeys([size // 2, size - 1]) if n > 0]
                    tails = (array.take(np.arange(size - n, size), axis) for n in kept)
                    moves = ({label: tail, size_label: tail.shape[axis]} for tail in tails)
                    moved = any(self._cropped(label, size, axis, move) for move in moves)
                    if not moved:
                        break

    def _cropped(self, label: str, size: int, axis: int, move: Answers) -> bool:
        answers = {**self.best.answers, **move}
        case = rebuilt(self.builder, answers)
        array = None if case is None else case.data.get(label)
        smaller = array is not None and axis < array.ndim and array.shape[axis] < size
        return smaller and self.attempt(answers)

    def _plain_values(self, ramps_too: bool = False) -> None:
        """Prefer a ramp, or else one repeated value, with which shapes can shrink freely.

        With `ramps_too`, a long ramp is replaced as well: it may be long only to reach one value.
        """
        for label in list(self.best.data):
            given, array = self.best.answers.get(label), self.best.data.get(label)
            if array is None or (given is None and not (ramps_too and array.size > 6)):
                continue
            profile = label.removesuffix("data") + "values"
            ramps = (answering(self.best.answers, profile, name) for name in ("ramp", "signs"))
            fills = ({**self.best.answers, label: value} for value in _fills(array))
            any(map(self.attempt, fills if given is None else itertools.chain(ramps, fills)))

    def _simplify_elements(self) -> None:
        for label in list(self.best.data):
            array = self.best.data.get(label)
            if label not in self.best.answers or array is None or array.size > 8:
                continue
            for place in np.ndindex(array.shape):
                array = self.best.data.get(label, array)
                for value in _simpler(array[place], array.dtype.name in FLOATS):
                    changed = array.copy()
                    changed[place] = value
                    if self.attempt({**self.best.answers, label: changed}):
                        break


def _fills(array: np.ndarray) -> Iterator[np.ndarray]:
    """Single values to fill a tensor with: simple ones, then some of its own."""
    floats, unsigned = array.dtype.name in FLOATS, array.dtype.kind in "bu"
    own = np.unique(array.astype(np.float64) if floats else array)
    simple = [v for v in _SIMPLE_VALUES if (floats or v == int(v)) and not (unsigned and v < 0)]
    spread = own[np.linspace(0, own.size - 1, min(own.size, 8)).astype(int)]
    for value in (*simple[: 7 if own.size > 1 else None], *spread):
        yield np.array(value).astype(array.dtype)


def _simpler(value: Any, floats: bool) -> list[float]:
    if value in (0, 1):
        return []
    rounded = [round(float(value), digits) for digits in (0, 1, 3)] if floats else []
    return [candidate for candidate in (1, 0, *rounded) if candidate != value]
