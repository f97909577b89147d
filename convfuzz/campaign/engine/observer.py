"""Counts judged cases, and puts each failing one down to a finding or leaves it to be shrunk."""

from __future__ import annotations

import collections
import hashlib
import re
from dataclasses import replace

from convfuzz.baseline.gate import Gate, subject_of
from convfuzz.campaign.engine.units import Batch, Context, Failure, Subject
from convfuzz.store.records import Dispute
from convfuzz.triage.describing import unshrunk
from convfuzz.triage.finding import UNRELIABLE, Finding
from convfuzz.triage.knowledge import Knowledge
from convfuzz.triage.profiles import Profile, profile_of, profiles_of
from convfuzz.triage.reduction import slots
from convfuzz.triage.reliability import investigated
from convfuzz.triage.replaying import replayed
from convfuzz.triage.sighting import Sighting, Standing
from convfuzz.verdicts.calls import judged_call
from convfuzz.verdicts.kinds import KINDS
from convfuzz.verdicts.reproducers import ran, reproducer_of, stored_case
from convfuzz.verdicts.verdict import Counts, Kind, Outcome, Symptom, Verdict
from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.traits.predicates import YES

_TRUSTED_AFTER = 2
_PARTICULARS = re.compile(r"(?<!\w)'[^']*'|\[[\d, -]*\]")
"""Names and shapes, without which refusals can be counted."""


def digest(*parts: object) -> int:
    content = b"\0".join(part if isinstance(part, bytes) else str(part).encode() for part in parts)
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest())


class Observer:
    def __init__(self, gate: Gate, context: Context, subject: Subject) -> None:
        self._gate, self._judge, self._plan = gate, gate.judge, context.plan
        self._subject, self._test = subject, subject.test
        self.found = Knowledge(context.found, subject.test)
        self._repeated = collections.Counter[Symptom]()
        self._unreliable: dict[tuple[Kind | None, bool], Failure] = {}
        self.batch = Batch()

    def add(self, case: Case, verdict: Verdict) -> Verdict:
        """Returns the verdict, which is a failure if the case used not to be refused."""
        worse = self.if_worse(case, verdict)
        self._count(case, verdict := worse or verdict)
        if verdict.symptom is not None:
            self._failed(judged_call(case, verdict), verdict, bool(worse))
        elif verdict.disputed:
            self._disputed(case, verdict)
        return verdict

    def if_worse(self, case: Case, verdict: Verdict) -> Verdict | None:
        passed = verdict.outcome == Outcome.PASS
        return None if passed else self._gate.if_worse(subject_of(case), self._test, case, verdict)

    def replay(self, stored: Finding, is_entry: bool) -> None:
        """Those of its cases that got worse, or that fail otherwise now, are failures like any."""
        result = replayed(self._judge, stored, any_words=is_entry)
        finding, showing = result.finding, list(result.showing)
        if result.outcome == Outcome.FAIL:
            was_worse = stored.seen.regression and not is_entry and finding.has_trigger
            finding = self._gate.accepted.settled(finding)
            finding = self._gate.weighed(finding, result.own[1]) if was_worse else finding
        if result.outcome in (Outcome.FAIL, Outcome.PASS):
            self.batch.replayed.append(finding)
        for reproducer, verdict in (*showing * (not finding.seen.regression), *result.others):
            case, changed = stored_case(reproducer), (reproducer, verdict) not in showing
            worse = self._gate.if_worse(stored.subject, self._test, case, verdict)
            if worse or changed or finding.seen.partly_fixed:
                self.batch.outcomes += Counts(failed=1)
                self._failed(
                    judged_call(case, verdict), verdict, bool(worse), stored.title * changed
                )

    def explanation(
        self, profiles: list[Profile], symptom: Symptom, worse: bool
    ) -> tuple[Finding, Profile] | None:
        """The finding of the same standing that accounts for a case, or for a node within it."""
        for profile in profiles:
            standing = self._gate.accepted.standing(profile.ops, symptom.kind, worse)
            for tried in (standing, *[Standing.UNACCEPTED] * (profile.graph and not worse)):
                if finding := self.found.explaining(profile, symptom, tried):
                    return finding, profile
        return None

    def _count(self, case: Case, verdict: Verdict) -> None:
        batch, counts, graphs = self.batch, Counts.of(verdict.outcome), self._plan.graphs
        batch.outcomes += counts
        batch.models.append(digest(case.serialized))
        batch.lone += verdict.lone and bool(counts.decided)
        drawn = (case.answers[f"{slot}op"] for slot in slots(case)) if graphs else ()
        for op in [case.pattern] if case.pattern else {*drawn, *(node.op for node in case.nodes)}:
            batch.cells[op, case.opset] = batch.cells.get((op, case.opset), Counts()) + counts
            if counts.decided and graphs:
                batch.support[op] = True
        if not counts.decided:
            batch.reasons[self._subject.name] = reason = " ".join(verdict.detail.split())[:300]
            if counts.unsupported:
                batch.refusals[_PARTICULARS.sub("...", reason) or "no reason given"] += 1

    def _failed(self, case: Case, verdict: Verdict, worse: bool, changed_from: str = "") -> None:
        judge, profile = self._judge, profile_of(case)
        if self._is_explained(case, verdict, list(profiles_of(judge.oracles, case)), worse):
            return
        finding = replace(
            unshrunk(judge.target, self._test, case, verdict), changed_from=changed_from
        )
        finding, history = self._gate.accepted.settled(finding), list(judge.history)[:-1]
        if (worse or finding.standing != Standing.KNOWN) and not self._repeats(finding):
            unreliable = profile.having(profile.traits | {UNRELIABLE: YES})
            if self._is_explained(case, verdict, [unreliable], worse):
                return
            if earlier := self._unreliable.get((verdict.kind, worse)):
                self.batch.failures.append(earlier)
                return
            finding = investigated(judge, finding, [ran(*item) for item in history])
        if worse:
            finding = self._gate.weighed(finding, verdict)
        self.batch.failures.append(Failure(self._subject, case.answers, profile, finding))
        if finding.showed:
            self._unreliable[verdict.kind, worse] = self.batch.failures[-1]

    def _repeats(self, finding: Finding) -> bool:
        """Whether it fails in a fresh process too. If others like it did, shrinking will ask."""
        symptom = finding.trigger.symptom
        if self._repeated[symptom] >= (_TRUSTED_AFTER if symptom.kind.silent else 1):
            return True
        self._judge.refresh()
        if symptom.kind == Kind.TIMEOUT:  # It has taken long enough already.
            return True
        again = KINDS[self._test].replay(self._judge, finding.reproducer).refusal_as_failure()
        self._repeated[symptom] += again.kind == symptom.kind
        return again.kind == symptom.kind

    def _is_explained(
        self, case: Case, verdict: Verdict, profiles: list[Profile], worse: bool
    ) -> bool:
        assert verdict.symptom is not None
        if not (explained := self.explanation(profiles, verdict.symptom, worse)):
            return False
        finding, profile = explained
        seen = Sighting.of(profile, self._plan.opsets)
        # A larger model may fail for other reasons too, so it is no variant of a node's.
        described = finding.has_trigger and finding.trigger.holds(profile.by_key)
        if profile is profiles[0] and described and finding.seen.lacks(seen):
            seen = replace(seen, variants=(reproducer_of(case, verdict),))
        seen = seen.joined(Sighting(affects=(case.pattern,) * bool(case.pattern)))
        self.batch.explained.append((finding.id, seen))
        return True

    def _disputed(self, case: Case, verdict: Verdict) -> None:
        if len(case.nodes) == 1 and verdict.difference:
            node, kind = case.nodes[0], verdict.difference.kind
            name = f"{node.op}-{node.version}-{'shape' if kind == Kind.SHAPE else 'value'}"
            stored = replace(reproducer_of(case, verdict), earlier_calls=())
            self.batch.disputes.setdefault(
                name, Dispute(name, node.op, case.opset, verdict.detail, stored)
            )
