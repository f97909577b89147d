"""Which fault accounts for a failing case: one of its own scope, or of a node within."""

from __future__ import annotations

from collections.abc import Callable

from convfuzz.oracles.client import Oracles
from convfuzz.triage.finding import Finding
from convfuzz.triage.profiles import Profile, parts_of, profile_of
from convfuzz.verdicts.verdict import Symptom
from convfuzz_strategies.graph import Case

Lookup = Callable[[Profile, Symptom], Finding | None]


def explanation(lookup: Lookup, oracles: Oracles, case: Case, symptom: Symptom) -> Finding | None:
    if finding := lookup(profile_of(case), symptom):
        return finding
    return next(filter(None, (lookup(part, symptom) for part in parts_of(oracles, case))), None)
