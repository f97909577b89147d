"""Findings and campaigns that are made up, for rules that need no process to be tested."""

from dataclasses import replace

import numpy as np

from convfuzz.campaign.engine.units import Failure, Subject
from convfuzz.store.records import Plan
from convfuzz.targets.snapshot import Snapshot
from convfuzz.targets.target import Target
from convfuzz.triage import describing
from convfuzz.triage.profiles import profile_of
from convfuzz.triage.sighting import Regression
from convfuzz.verdicts.verdict import Kind, Outcome, Symptom, Test, Verdict
from convfuzz_strategies.cases.concrete import case_of
from convfuzz_strategies.drawing.schemas import PADDLE_DTYPES
from models import parsed

TARGET = Target("mine:prepare")
FIRST, SECOND = (Snapshot(digest * 24, {"numpy": "2.0"}) for digest in "ab")


def plan(*ops, **changes):
    return replace(Plan(ops, TARGET, (13,), PADDLE_DTYPES, seed=1), **changes)


def failing(op="Abs", x=(-1.0,), kind=Kind.VALUE, message="", attributes=""):
    """A case, and a verdict on it."""
    x = np.float32(x)
    sizes = f"float{list(x.shape)}"
    model = parsed(f"({sizes} x0) => ({sizes} y0) {{ y0 = {op}{attributes}(x0) }}", 13)
    results = {"expected": [x], "actual": [x + 1] if kind.silent else None}
    verdict = Verdict(
        Outcome.FAIL,
        message or "it differs",
        Symptom(kind, message),
        model.SerializeToString(),
        exception="KeyError",
        **results,
    )
    return case_of(model, {"x0": x}), verdict


def finding(op="Abs", when=None, worse=False, **how):
    """Without conditions, it is not shrunk."""
    failure = TARGET, Test.VALUES, *failing(op, **how)
    made = describing.unshrunk(*failure) if when is None else describing.shrunk(*failure, when)
    return made.sighted(regression=Regression("gets it right") if worse else None)


def failure(op="Abs", worse=False, **how):
    profile = profile_of(failing(op, **how)[0])
    return Failure(Subject(op, Test.VALUES), {}, profile, finding(op, worse=worse, **how))
