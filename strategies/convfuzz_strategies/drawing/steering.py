"""A chooser that leads any recipe toward the cases to which a kind of test applies."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, TypeVar

from convfuzz_strategies.drawing.choices import Chooser

T = TypeVar("T")

DTYPE_LABEL = re.compile(r"(^|/)dtype\d*$")


class Steered(Chooser):
    """Answers in the name of another chooser, whose record of choices it shares."""

    def __init__(self, chooser: Chooser) -> None:
        vars(self).update(vars(chooser))

    def weight(self, label: str, option: Any, usual: int) -> int:
        """How likely an option is. One of weight 0 is left out, unless all are."""
        return usual

    def pick(self, label: str, options: Sequence[T], weights: Sequence[int] | None = None) -> T:
        if not isinstance(options, range):
            usual = zip(options, weights or [1] * len(options), strict=True)
            weighed = [(option, self.weight(label, option, weight)) for option, weight in usual]
            if kept := [pair for pair in weighed if pair[1]]:
                options, weights = [pair[0] for pair in kept], [pair[1] for pair in kept]
        return super().pick(label, options, weights)
