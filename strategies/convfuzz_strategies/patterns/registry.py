"""The patterns by name, and the builder of each one's cases."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields

from convfuzz_strategies.cases.mutations import Broken
from convfuzz_strategies.cases.seeded import Builder
from convfuzz_strategies.drawing.choices import Chooser
from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.drawing.schemas import OPSETS, PADDLE_DTYPES
from convfuzz_strategies.patterns import indexing, pad_like, ragged_concat
from convfuzz_strategies.patterns.sketch import Idiom, Sketch


@dataclass(frozen=True)
class Pattern:
    idiom: Idiom
    draw: Callable[[Sketch], Case]
    summary: str

    def builder(
        self,
        opsets: Sequence[int] = OPSETS,
        dtypes: Sequence[str] = PADDLE_DTYPES,
        invalid: bool = False,
    ) -> Builder:
        """With `invalid`, every case breaks one rule, and has no expected result."""
        usable = [opset for group in self.idiom.versions(opsets).values() for opset in group]

        def valid(chooser: Chooser) -> Case:
            return self.draw(Sketch(self.idiom, chooser, usable, dtypes))

        def broken(chooser: Chooser) -> Case:
            case = self.draw(Sketch(self.idiom, chooser, usable, dtypes, invalid=True))
            # Refusing counts only for a target that runs the valid case of the same answers.
            parts = {field.name: getattr(case, field.name) for field in fields(case)}
            return Broken(**parts, valid=valid(Chooser(case.answers)))

        return broken if invalid else valid


PATTERNS = {
    pattern.idiom.name: pattern
    for pattern in (
        Pattern(indexing.IDIOM, indexing.draw, "NumPy index expressions and item()"),
        Pattern(pad_like.IDIOM, pad_like.draw, "pad Y to the run-time shape of X"),
        Pattern(ragged_concat.IDIOM, ragged_concat.draw, "join batches sequence by sequence"),
    )
}
