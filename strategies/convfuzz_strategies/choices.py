"""Every decision behind a case is a labelled choice among options, the plainest first.

Hypothesis answers the choices when a case is first drawn. Labels make the answers portable: the
same ones rebuild the case at another opset, with one answer changed, or on another op.
"""

from __future__ import annotations

import bisect
import hashlib
import itertools
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
Answers = Mapping[str, Any]


class Rejected(Exception):
    """These answers lead to no valid case."""


class Choice(NamedTuple):
    label: str
    options: Sequence[Any]
    value: Any


class Chooser:
    """Takes an answer from `given` if it is still an option; else from two bytes of `drawn`.

    Zeros, or no bytes at all, pick the plainest options.
    """

    def __init__(self, given: Answers, drawn: bytes = b"") -> None:
        self.given = given
        self.choices: list[Choice] = []
        self.answers: dict[str, Any] = {}
        self._fresh = bool(drawn)
        self._drawn = _numbers(drawn)

    def pick(self, label: str, options: Sequence[T], weights: Sequence[int] | None = None) -> T:
        if not options:
            raise Rejected(f"{label} has no options")
        while label in self.answers:
            label += "'"
        if label in self.given and self.given[label] in options:
            index = options.index(self.given[label])
        elif (drawn := next(self._drawn, None)) is None:
            index = 0
        elif weights is None:
            index = drawn * len(options) >> 16
        else:
            bounds = list(itertools.accumulate(weights))
            index = bisect.bisect(bounds, drawn * bounds[-1] >> 16)
        value = self.answers[label] = options[index]
        self.choices.append(Choice(label, options, value))
        return value

    @property
    def drawing(self) -> bool:
        """Whether this is a fresh draw, rather than a case being rebuilt."""
        return self._fresh

    def forget(self, prefix: str) -> None:
        """Take back the choices whose labels start with `prefix`."""
        self.choices[:] = [choice for choice in self.choices if not choice.label.startswith(prefix)]
        for label in [label for label in self.answers if label.startswith(prefix)]:
            del self.answers[label]

    def imply(self, label: str, value: Any) -> None:
        """Keep an answer to a question that was not asked, but that a smaller case may ask."""
        self.answers.setdefault(label, value)


def _numbers(drawn: bytes) -> Iterator[int]:
    """A case with more choices than were drawn gets the rest from a hash of those that were."""
    while any(drawn):
        yield from struct.unpack(f">{len(drawn) // 2}H", drawn)
        drawn = hashlib.shake_128(drawn).digest(128)
