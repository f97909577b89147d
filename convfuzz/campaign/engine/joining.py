"""Runs plain cases side by side. A case passes that way, but it fails only when run alone."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from convfuzz.sandbox.process import CallError
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.verdict import Arrays, Verdict
from convfuzz_strategies.cases.joined import company, joined
from convfuzz_strategies.drawing.graph import Case

_MOST = 24


@dataclass(frozen=True, eq=False)
class Joint:
    typed: dict[Case, bytes]
    reply: Arrays | CallError

    def results(self) -> Iterator[tuple[Case, Arrays]]:
        ends = [len(case.model.graph.output) for case in self.typed]
        if isinstance(self.reply, list) and len(self.reply) == sum(ends):
            arrays = iter(self.reply)
            yield from (
                (c, [next(arrays) for _ in range(n)]) for c, n in zip(self.typed, ends, strict=True)
            )

    def failure(self, judge: Judge) -> tuple[Case, Verdict] | None:
        """For cases that are all right alone: the fewest of them that fail together."""
        typed, case = self.typed, joined(self.typed)
        # A joint may take longer than the limit for one case, and that is no hang.
        slow = isinstance(self.reply, CallError) and self.reply.how == "timeout"
        if slow or not (verdict := judge.verdict(case, given=self.reply)).symptom:
            return None
        for spare in list(typed):
            rest = {member: model for member, model in typed.items() if member is not spare}
            if rest and (other := judge.verdict(fewer := joined(rest))).symptom:
                typed, case, verdict = rest, fewer, other
        return case, verdict


def joints(judge: Judge, cases: Iterable[Case]) -> Iterator[Joint]:
    """Of those that can be joined, and that onnxruntime has answered ahead."""
    groups = collections.defaultdict[object, dict[Case, bytes]](dict)
    sizes = collections.Counter[object]()
    for case in cases:
        if (key := company(case)) and (model := judge.oracles.typed_ahead(case)):
            groups[key, sizes[key] // _MOST][case] = model
            sizes[key] += 1
    for typed in (group for group in groups.values() if len(group) > 1):
        whole = joined(typed)
        yield Joint(typed, judge.run(whole.serialized, whole.feeds))
