"""What is behind a failure that does not repeat by itself: chance, or models that ran before it."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from convfuzz.triage.describing import NOT_SHRUNK
from convfuzz.triage.finding import UNRELIABLE, Finding, finding_id
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.kinds import KINDS
from convfuzz.verdicts.verdict import Kind, Reproducer
from convfuzz_strategies.traits.predicates import YES

_RUNS = 100
_CONFIRMATIONS = 3
_SECONDS = 30.0


def investigated(judge: Judge, failure: Finding, history: Sequence[Reproducer] = ()) -> Finding:
    """The unshrunk finding, with how often it shows. `history` is what the process had run."""
    deadline = time.monotonic() + _SECONDS

    def shows(before: Sequence[Reproducer] = ()) -> bool:
        reproducer = replace(failure.reproducer, before=tuple(before))
        return KINDS[failure.trigger.test].replay(judge, reproducer).kind == failure.kind

    judge.refresh()
    results = [True]
    most = _CONFIRMATIONS if failure.kind == Kind.TIMEOUT else _RUNS
    while len(results) < most and (len(results) < 2 or time.monotonic() < deadline):
        results.append(shows())
    if all(results):
        return failure
    before: Sequence[Reproducer] = ()
    if not any(results[1:]) and history and shows(history):
        deadline = time.monotonic() + _SECONDS
        before = _fewest(history, lambda some: time.monotonic() < deadline and shows(some))
        results = [True, *(shows(before) for _ in range(_CONFIRMATIONS))]
    traits = {**failure.traits, UNRELIABLE.key: YES}
    trigger = replace(failure.trigger, when=({UNRELIABLE.key: (YES,)},))
    models = "another model" if len(before) == 1 else f"{len(before)} other models"
    ending = f" after {models}" if before else " now and then"
    return replace(
        failure,
        id=finding_id(judge.target, trigger, traits),
        title=failure.title.removesuffix(NOT_SHRUNK) + ending,
        trigger=trigger,
        traits=traits,
        showed=(sum(results), len(results)),
        reproducer=replace(failure.reproducer, before=tuple(before)),
    )


def _fewest(
    models: Sequence[Reproducer], suffice: Callable[[Sequence[Reproducer]], bool]
) -> Sequence[Reproducer]:
    """Leaves out ever smaller runs of models, for as long as the rest suffice."""
    kept, step = list(models), len(models)
    while step > 1:
        step = (min(step, len(kept)) + 1) // 2
        for end in range(len(kept), 0, -step):
            rest = kept[: max(end - step, 0)] + kept[end:]
            if rest and suffice(rest):
                kept = rest
    return kept
