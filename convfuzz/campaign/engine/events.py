"""What a running campaign tells whoever shows it. The engine itself never prints."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from convfuzz.store.records import Plan, Progress
from convfuzz.triage.finding import Finding


@dataclass(frozen=True)
class Started:
    campaign: str
    plan: Plan


@dataclass(frozen=True)
class Progressed:
    progress: Progress
    findings: int
    shrinking: int


@dataclass(frozen=True)
class Announced:
    """A finding, which is whole in the store by now."""

    finding: Finding


Event = Started | Progressed | Announced
Listener = Callable[[Event], None]
