"""The right results of a user's model: an oracle's, mended wherever it has a known defect."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import onnx

from convfuzz.check.pieces import Pieces, described, returning, tensor_results
from convfuzz.oracles.client import Answer
from convfuzz.oracles.defect_table import has_defects, known_defect
from convfuzz.sandbox.process import CallError
from convfuzz.verdicts.differences import difference
from convfuzz.verdicts.judge import Judge
from convfuzz_schemas import op_name
from convfuzz_strategies.cases.concrete import case_of
from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.exclusions.table import excluded
from convfuzz_strategies.graphs.walking import reads

Values = dict[str, np.ndarray]


class Expected:
    def __init__(self, judge: Judge, whole: Case, answer: Answer) -> None:
        self._judge, self.whole, self.answer = judge, whole, answer
        self.mended: list[int] = []
        """The nodes whose results are the other oracle's."""
        self.unsure: list[str] = []
        """The nodes whose results no oracle vouches for, each with the reason."""
        self.overhanging = False
        """Whether some window is larger than its input, which leaves the result undefined."""
        self._given: Values = {}
        self._mend()

    def values(
        self, names: Iterable[str], given: Mapping[str, np.ndarray] = {}
    ) -> Values | CallError:
        """The oracle's, when the nodes that read what is `given` get that in place of their own."""
        names, given = list(dict.fromkeys(names)), {**self._given, **given}
        model = returning(self.whole.model, names, {}, given)
        answer = self._judge.oracles.ask(self.answer.oracle, model, {**self.whole.feeds, **given})
        return (
            answer
            if isinstance(answer, CallError)
            else dict(zip(names, answer.results, strict=True))
        )

    def going_on(self, names: Iterable[str], given: Mapping[str, np.ndarray]) -> Case:
        """The model that `values` runs."""
        given = {**self._given, **given}
        model = onnx.ModelProto.FromString(returning(self.whole.model, names, {}, given))
        return case_of(model, {**self.whole.feeds, **given})

    def pieces(self, names: Iterable[str] | None = None) -> Pieces | CallError:
        model = self.whole.model
        values = self.values(tensor_results(model) if names is None else names)
        return values if isinstance(values, CallError) else Pieces(model, self.whole.feeds, values)

    def _mend(self) -> None:
        oracle, nodes = self.answer.oracle, list(self.whole.model.graph.node)
        ops = [op_name(node, self.whole.opset) for node in nodes]
        suspects = [i for i, op in enumerate(ops) if has_defects(oracle, op)]
        around = {name for i in suspects for name in (*reads(nodes[i]), *nodes[i].output)}
        names = [name for name in tensor_results(self.whole.model) if name in around]
        pieces = self.pieces(names) if names else None
        for index in suspects:
            if isinstance(pieces, CallError):
                self.unsure.append(f"{described(nodes[index])} ({pieces})")
                return
            if pieces and index in pieces.testable and self._is_mended(pieces, index):
                self.mended.append(index)
                pieces = self.pieces(names)
        if self.mended:
            outputs = [output.name for output in self.whole.model.graph.output]
            if isinstance(values := self.values(outputs), CallError):
                self.unsure.append(f"{described(nodes[self.mended[-1]])} ({values})")
            else:
                self.answer = replace(self.answer, results=[values[name] for name in outputs])

    def _is_mended(self, pieces: Pieces, index: int) -> bool:
        views, node = pieces.views(index), described(pieces.nodes[index])
        if (found := next(filter(None, map(excluded, views)), None)) and not found.only_values:
            self.overhanging = True
            self.unsure.append(f"{node} (it has {found.what})")
            return False
        if not known_defect(self.answer.oracle, views):
            return False
        case = pieces.case([index])
        poll, names = self._judge.poll(case), [output.name for output in case.model.graph.output]
        if not poll.settled or poll.tolerance.unjudged:
            self.unsure.append(f"{node} ({poll.reason})")
            return False
        right = poll.answers[0].results
        if not difference([pieces.values[name] for name in names], right, poll.tolerance):
            return False
        self._given |= dict(zip(names, right, strict=True))
        return True
