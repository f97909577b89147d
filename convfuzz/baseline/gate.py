"""Whether a failure got worse, is older but was never accepted, or is known.

That is settled by running its case on the accepted converter, and never by its traits.
"""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from convfuzz.baseline.file import Baseline
from convfuzz.errors import BrokenError, UsageError
from convfuzz.store.records import Plan
from convfuzz.targets.snapshot import Snapshot
from convfuzz.targets.target import Target
from convfuzz.triage.finding import GRAPHS, Finding
from convfuzz.triage.profiles import bare_profile
from convfuzz.triage.sighting import Regression, Standing
from convfuzz.verdicts.against import is_worse, stays_worse
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.kinds import KINDS
from convfuzz.verdicts.reproducers import reproducer_of
from convfuzz.verdicts.verdict import Kind, Outcome, Test, Verdict
from convfuzz_strategies.drawing.graph import Case


@dataclass(frozen=True)
class Accepted:
    """All that a worker needs of a baseline, or of `--against`."""

    pairs: frozenset[tuple[str, Kind]] = frozenset()
    converters: Mapping[str, Snapshot] = field(default_factory=dict)
    """By op, and under `GRAPHS`. The one under "" is for all others."""
    against: Target | None = None
    """With this, every op and kind is accepted."""

    @staticmethod
    def of(baseline: Baseline, target: Target) -> Accepted:
        findings = (entry.finding for entry in baseline.of(target) if not entry.expired)
        return Accepted(frozenset((op, f.kind) for f in findings for op in f.seen.affects))

    @staticmethod
    def in_campaign(baseline: Baseline, plan: Plan) -> Accepted:
        converters = baseline.converters(plan.target)
        if baseline.of(plan.target) and not converters and not plan.against:
            raise UsageError(
                "the baseline does not say which version of the converter it accepts; check out "
                "that version, run `convfuzz baseline prune` once, and commit the file"
            )
        counts = collections.Counter(code.key for code in converters.values())
        usual = max(converters.values(), key=lambda code: counts[code.key], default=None)
        chosen = {"": usual, **converters} if usual else {}
        if plan.graphs and GRAPHS in converters:
            chosen = {"": converters[GRAPHS]}
        return replace(Accepted.of(baseline, plan.target), converters=chosen, against=plan.against)

    def standing(self, ops: Iterable[str], kind: Kind, worse: bool = False) -> Standing:
        """A graph that has not been reduced is put down to any of its ops."""
        if worse:
            return Standing.WORSE
        known = self.against or any((op, kind) in self.pairs for op in ops)
        return Standing.KNOWN if known else Standing.UNACCEPTED

    def settled(self, finding: Finding) -> Finding:
        """With the status that it has if it got no worse."""
        ops = (finding.op, *finding.ops * (finding.trigger.graph and not finding.shrunk))
        return finding.sighted(status=self.standing(ops, finding.kind).status, regression=None)


def subject_of(case: Case) -> str:
    """That of its accepted converter."""
    return GRAPHS if (profile := bare_profile(case)).graph else profile.scope


class Gate:
    """Owns a sandbox for each accepted converter that has been needed."""

    def __init__(self, judge: Judge, accepted: Accepted) -> None:
        self.judge, self.accepted = judge, accepted
        self._older: dict[str, Judge | BrokenError] = {}

    def start(self, subjects: Iterable[str]) -> None:
        """Get the converters before any clock starts. One that cannot be had may not be needed."""
        if (against := self.accepted.against) and (older := self.older("")):
            alike = against.implementation == self.judge.target.implementation
            if alike and older.code.paths == self.judge.code.paths:
                raise UsageError(
                    f"both converters load from {', '.join(older.code.paths)}, so nothing can "
                    "differ; install the older one in the environment of --against-python"
                )
        for subject in subjects:
            with contextlib.suppress(BrokenError):
                self.older(subject)

    def versions(self) -> dict[str, dict[str, str]]:
        if self.accepted.against and (older := self.older("")):
            return {"against": older.code.versions}
        codes = dict.fromkeys(code.description for code in self.accepted.converters.values())
        return {"accepted": {"code": "; ".join(codes)}} if codes else {}

    def close(self) -> None:
        for older in self._older.values():
            if isinstance(older, Judge):
                older.sandbox.close()

    def snapshot(self, subject: str) -> Snapshot | None:
        if self.accepted.against and (older := self.older(subject)):
            return older.code.snapshot
        return self.accepted.converters.get(subject) or self.accepted.converters.get("")

    def older(self, subject: str) -> Judge | None:
        """None if there is no accepted converter, or if it is today's."""
        code = None if self.accepted.against else self.snapshot(subject)
        if not self.accepted.against and (not code or code.key == self.judge.code.snapshot.key):
            return None
        if (key := code.key if code else "") not in self._older:
            try:
                self._older[key] = self.loaded(code)
            except BrokenError as error:
                self._older[key] = error
        if isinstance(older := self._older[key], BrokenError):
            raise older
        return older

    def loaded(self, code: Snapshot | None) -> Judge:
        """The caller closes its sandbox. By default, it is the converter of `--against`."""
        target = self.judge.code.older(code) if code else self.accepted.against
        assert target is not None
        older = Judge(target, self.judge.memory, oracles=self.judge.oracles)
        try:
            older.sandbox.wait_until_ready()
        except BrokenError as error:
            older.sandbox.close()
            advice = "install it in an environment of its own, and give --against-python"
            raise BrokenError(f"cannot load the older converter ({error}); {advice}") from None
        return older

    def if_worse(self, subject: str, test: Test, case: Case, verdict: Verdict) -> Verdict | None:
        """The verdict as a failure, if one run on the accepted converter says that it is worse."""
        if verdict.outcome in (Outcome.PASS, Outcome.UNDECIDED) or not (
            older := self.older(subject)
        ):
            return None
        if verdict.outcome == Outcome.FAIL:
            before = KINDS[test].replay(older, reproducer_of(case, verdict))
            return verdict if is_worse(verdict, before) else None
        before = KINDS[test].examine(older, case, both=False)
        refused = replace(before, outcome=verdict.outcome, detail=verdict.detail, actual=None)
        return refused.refusal_as_failure() if before.outcome == Outcome.PASS else None

    def weighed(self, finding: Finding, verdict: Verdict) -> Finding:
        """With its standing, for which both sides run until it is sure."""
        finding = self.accepted.settled(finding)
        if (older := self.older(finding.subject)) is None:
            return finding

        def on(judge: Judge) -> Callable[[], Verdict]:
            judge.refresh()
            return lambda: KINDS[finding.trigger.test].replay(judge, finding.reproducer)

        before = KINDS[finding.trigger.test].replay(older, finding.reproducer)
        if not is_worse(verdict, before) or not stays_worse(
            verdict, before, on(self.judge), on(older)
        ):
            return finding
        return finding.sighted(status=Standing.WORSE.status, regression=Regression(_said(before)))


def _said(before: Verdict) -> str:
    if before.symptom:
        return f"fails less badly: {' '.join(before.detail.split())[:300]}"
    return "refuses it" if before.outcome == Outcome.UNSUPPORTED else "gets it right"
