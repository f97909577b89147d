"""Every decision behind a case is a labelled choice among options, the plainest first.

A source answers the choices when a case is first drawn: a hash of the seed in a campaign, and
Hypothesis in the public strategies. Labels make the answers portable: the same ones rebuild the
case at another opset, with one answer changed, or on another op.
"""

from __future__ import annotations

import bisect
import hashlib
import itertools
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
Answers = Mapping[str, Any]

Source = Callable[[int, Sequence[int] | None], int]
"""Picks the index of one of so many options, which may have weights."""


class Rejected(Exception):
    """These answers lead to no valid case."""


class Choice(NamedTuple):
    label: str
    options: Sequence[Any]
    value: Any


class Chooser:
    """Takes an answer from `given` if it is still an option, and else from the source.

    Without a source, it takes the plainest option.
    """

    def __init__(self, given: Answers, source: Source | None = None) -> None:
        self.given = given
        self.choices: list[Choice] = []
        self.answers: dict[str, Any] = {}
        self._source = source

    def pick(self, label: str, options: Sequence[T], weights: Sequence[int] | None = None) -> T:
        if not options:
            raise Rejected(f"{label} has no options")
        while label in self.answers:
            label += "'"
        if label in self.given and self.given[label] in options:
            index = options.index(self.given[label])
        else:
            index = self._source(len(options), weights) if self._source else 0
        value = self.answers[label] = options[index]
        self.choices.append(Choice(label, options, value))
        return value

    @property
    def drawing(self) -> bool:
        """Whether this is a fresh draw, rather than a case being rebuilt."""
        return self._source is not None

    def forget(self, prefix: str) -> None:
        """Take back the choices whose labels start with `prefix`."""
        self.choices[:] = [choice for choice in self.choices if not choice.label.startswith(prefix)]
        for label in [label for label in self.answers if label.startswith(prefix)]:
            del self.answers[label]

    def imply(self, label: str, value: Any) -> None:
        """Keep an answer to a question that was not asked, but that a smaller case may ask."""
        self.answers.setdefault(label, value)


def plainest(count: int, weights: Sequence[int] | None) -> int:
    return 0


def hashed(key: bytes) -> Source:
    """A source that depends on nothing but the key: on no library's version, and on no platform."""
    numbers = _numbers(key)

    def index(count: int, weights: Sequence[int] | None) -> int:
        if weights is None:
            return next(numbers) * count >> 32
        bounds = list(itertools.accumulate(weights))
        return bisect.bisect(bounds, next(numbers) * bounds[-1] >> 32)

    return index


def _numbers(key: bytes) -> Iterator[int]:
    while True:
        key = hashlib.shake_128(key).digest(256)
        yield from struct.unpack(">64I", key)
