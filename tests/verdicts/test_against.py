"""The ladder: whether a case got worse than it is on an older converter."""

import itertools
import random

import numpy as np
import pytest

from convfuzz.verdicts.against import is_worse, stays_worse
from convfuzz.verdicts.differences import difference
from convfuzz.verdicts.verdict import Kind, Outcome, Symptom, Verdict

EXPECTED = [np.float32([1, 2, 3, 4])]


def gave(*results):
    actual = [np.float32(y) if isinstance(y, list) else y for y in results]
    found = difference(actual, EXPECTED)
    outcome, symptom = (Outcome.FAIL, Symptom(found.kind)) if found else (Outcome.PASS, None)
    return Verdict(outcome, symptom=symptom, expected=EXPECTED, actual=actual)


def failed(kind, message=""):
    return Verdict(Outcome.FAIL, symptom=Symptom(kind, message), expected=EXPECTED)


RIGHT, REFUSED, ERROR = gave([1, 2, 3, 4]), Verdict(Outcome.UNSUPPORTED), failed(Kind.ERROR, "a")
WRONG_DTYPE, WRONG = gave(np.float64([1, 2, 3, 4])), gave([1, 2, 3, 5])
CRASH, HANG = failed(Kind.CRASH), failed(Kind.TIMEOUT)
LADDER = [RIGHT, REFUSED, ERROR, WRONG_DTYPE, WRONG]


@pytest.mark.parametrize(("now", "before"), list(itertools.product(range(5), repeat=2)))
def test_a_case_is_worse_if_it_stands_lower(now, before):
    assert is_worse(LADDER[now], LADDER[before]) == (now > before)


@pytest.mark.parametrize(
    ("now", "before", "worse"),
    [
        (failed(Kind.ERROR, "other words"), ERROR, False),
        (gave([[1, 2], [3, 4]]), WRONG_DTYPE, False),
        (gave(np.float64([1, 2, 3, 5])), WRONG_DTYPE, True),
        (gave(np.int64([1, 2, 3, 5])), WRONG, False),
        (gave(), WRONG_DTYPE, True),
        (gave([1, 2, 3, 5.9]), WRONG, False),
        (gave([1, 2, 3, 6.1]), WRONG, True),
        (gave([1, 2, 3, np.nan]), WRONG, True),
        (gave([1, 2, 3, np.nan]), gave([1, 2, 3, np.inf]), False),
        (gave([1, 2, 3.1, 4]), WRONG, True),
        (WRONG, gave([0, 2, 3, 5]), False),
        (gave([1, 2]), gave([1, 2]), False),
        (gave([1, 3]), gave([1, 2]), True),
        (gave([0, 0, 1, 2, 3, 8]), gave([0, 0, 1, 2, 3, 4.0001]), True),
        (gave([]), gave([1, 2]), True),
        (gave([1, 2]), WRONG, True),
        (gave([7, 8, 9]), gave([7, 8]), False),
        (gave([7, 9]), gave([7, 8]), False),
        (gave([1, 2]), gave([1, 8]), False),
        (failed(Kind.MUTATION), failed(Kind.MUTATION), False),
        (failed(Kind.MUTATION), WRONG, True),
        (CRASH, WRONG, True),
        (HANG, ERROR, True),
        (CRASH, HANG, False),
        (ERROR, CRASH, False),
        (WRONG, HANG, True),
    ],
)
def test_within_a_rung_and_beside_the_ladder(now, before, worse):
    assert is_worse(now, before) == worse


def now_and_then(rate, seed):
    chance = random.Random(seed)
    return lambda: WRONG if chance.random() < rate else RIGHT


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize(
    ("now", "before", "worse"),
    [(1, 0, True), (0.05, 0, True), (1, 0.05, True), (0.05, 0.05, False), (0.5, 0.5, False)],
)
def test_unsteady_sides_are_compared_by_their_rates(now, before, worse, seed):
    newer, older = now_and_then(now, seed), now_and_then(before, -seed - 100)

    assert stays_worse(WRONG, RIGHT, newer, older) == worse


def test_garbage_that_differs_from_run_to_run_is_no_worse_than_other_garbage():
    noise = np.random.default_rng(0)

    def garbage():
        return gave(noise.normal(size=4).tolist())

    assert not stays_worse(gave([9, 9, 9, 99]), garbage(), garbage, garbage)
