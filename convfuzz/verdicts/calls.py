"""Judges each call of one prepared model, in order."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from convfuzz.sandbox.process import CallError
from convfuzz.verdicts.verdict import Arrays, Call, Outcome, Verdict
from convfuzz_strategies.cases.concrete import fed_inputs
from convfuzz_strategies.drawing.graph import Case

Run = Callable[[bytes], Arrays | CallError]
"""Gives the target's results for one call, once it is told the plain model with typed outputs."""

RunAll = Callable[[bytes, Sequence[Mapping[str, np.ndarray]]], list[Arrays] | CallError]


class _OtherTypes(Exception):
    """A call's results do not fit the output types of the calls before it."""


def judged(case: Case, run_all: RunAll, judge: Callable[[Case, int, Run], Verdict]) -> Verdict:
    """The verdict on the first call that does not pass, or else on the last.

    `judge` gets each call in its plain form, with its number. The target gets the written model.
    """
    calls = (*case.earlier, case)
    written: dict[bytes, bytes] = {}
    replies: dict[int, list[Arrays] | CallError] = {}
    passed: list[Call] = []

    def first(count: int, model: bytes) -> list[Arrays] | CallError:
        if count not in replies:
            replies[count] = run_all(model, [call.feeds for call in calls[:count]])
        return replies[count]

    def run(typed: bytes) -> Arrays | CallError:
        if not written:
            written[typed] = case.written(typed)
        if typed not in written:
            raise _OtherTypes
        reply = first(len(calls), written[typed])
        if isinstance(reply, CallError):  # Fewer calls show which of them it came from.
            reply = first(len(passed) + 1, written[typed])
        return reply if isinstance(reply, CallError) else reply[len(passed)]

    for number, call in enumerate(calls):
        try:
            verdict = judge(call.plain, number, run)
        except _OtherTypes:
            break
        if passed:
            verdict = replace(verdict, earlier_calls=tuple(passed))
        if call.plain is not call and verdict.model in written and not verdict.disputed:
            verdict = replace(verdict, model=written[verdict.model])
        if verdict.outcome != Outcome.PASS or call is case:
            break
        inputs = [call.feeds[info.name] for info in fed_inputs(case.model)]
        passed.append(Call(inputs, verdict.expected or []))
    return verdict


def judged_call(case: Case, verdict: Verdict) -> Case:
    """The call that a verdict is about, as a case that ends with it."""
    return (*case.earlier, case)[len(verdict.earlier_calls)]
