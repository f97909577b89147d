"""Counts judged cases, and sorts each failing one: known, part of a new finding, or unexplained."""

from __future__ import annotations

import collections
import hashlib
from dataclasses import replace

from convfuzz.baseline.matching import Accepted
from convfuzz.campaign.engine.units import Batch, Context, Failure, Subject
from convfuzz.store.records import Dispute
from convfuzz.triage.describing import unshrunk
from convfuzz.triage.finding import UNRELIABLE
from convfuzz.triage.knowledge import Knowledge, explanation
from convfuzz.triage.profiles import (
    Profile,
    bare_profile,
    is_memorable,
    profile_of,
    profiles_of,
    sample_of,
)
from convfuzz.triage.reduction import slots
from convfuzz.triage.reliability import investigated
from convfuzz.verdicts.calls import judged_call
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.kinds import KINDS
from convfuzz.verdicts.reproducers import ran, reproducer_of
from convfuzz.verdicts.verdict import Counts, Kind, Outcome, Symptom, Test, Verdict
from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.traits.predicates import YES

_TRUSTED_AFTER = 2


def digest(*parts: object) -> int:
    content = b"\0".join(part if isinstance(part, bytes) else str(part).encode() for part in parts)
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest())


class Observer:
    def __init__(self, judge: Judge, context: Context, subject: Subject) -> None:
        self._judge, self._subject, self._graphs = judge, subject, context.plan.graphs
        self.found = Knowledge(context.found, subject.test)
        self.accepted = Accepted(context.accepted, subject.test)
        self._witnessed = set(context.witnessed)
        self._passing: list[tuple[Case, Verdict]] = []
        self._repeated = collections.Counter[Symptom]()
        self.batch = Batch()

    def add(self, case: Case, verdict: Verdict) -> None:
        self._count(case, verdict)
        if verdict.symptom is not None:
            self._failed(judged_call(case, verdict), verdict, verdict.symptom)
        elif verdict.disputed:
            self._disputed(case, verdict)
        elif verdict.outcome == Outcome.PASS and not self._graphs:
            self._passing.append((case, verdict))

    def finished(self) -> Batch:
        """Traits cost as much as drawing, so passing cases get them only beside a fault."""
        untried = any(finding.untried for finding in self.accepted.findings.values())
        faulty = self.found.findings or self.batch.failures or untried
        for case, verdict in self._passing:
            marks = bare_profile(case).marks
            news = self._subject.test == Test.VALUES and not marks <= self._witnessed
            if news and is_memorable(case, verdict):
                self._witnessed |= marks
                self.batch.passing.append(sample_of(case, verdict))
            elif faulty:
                self.batch.passing.append(sample_of(case, verdict, whole=False))
        return self.batch

    def _count(self, case: Case, verdict: Verdict) -> None:
        batch, counts = self.batch, Counts.of(verdict.outcome)
        batch.outcomes += counts
        batch.models.append(digest(case.serialized))
        batch.lone += verdict.lone and bool(counts.decided)
        drawn = (case.answers[f"{slot}op"] for slot in slots(case)) if self._graphs else ()
        for op in [case.pattern] if case.pattern else {*drawn, *(node.op for node in case.nodes)}:
            batch.cells[op, case.opset] = batch.cells.get((op, case.opset), Counts()) + counts
            if counts.decided and self._graphs:
                batch.support[op] = True
        if not counts.decided:
            batch.reasons[self._subject.name] = " ".join(verdict.detail.split())[:300]

    def _failed(self, case: Case, verdict: Verdict, symptom: Symptom) -> None:
        judge, test = self._judge, self._subject.test
        if verdict.inherited:
            finding = unshrunk(judge.target, test, case, verdict)
            self.batch.inherited.append(
                Failure(self._subject, {}, sample_of(case, verdict, whole=False), finding)
            )
            return
        if self._is_explained(case, verdict, list(profiles_of(judge.oracles, case))):
            return
        finding, history = unshrunk(judge.target, test, case, verdict), list(judge.history)[:-1]
        if not self._repeats(case, symptom):
            profile = profile_of(case)
            if self._is_explained(
                case, verdict, [profile.having(profile.traits | {UNRELIABLE: YES})]
            ):
                return
            finding = investigated(judge, finding, [ran(*item) for item in history])
            self.found.findings += [finding] * finding.groups
        self.batch.failures.append(
            Failure(self._subject, case.answers, sample_of(case, verdict), finding)
        )

    def _repeats(self, case: Case, symptom: Symptom) -> bool:
        """Whether it fails in a fresh process too. If others like it did, shrinking will ask."""
        if self._repeated[symptom] >= (_TRUSTED_AFTER if symptom.kind.silent else 1):
            return True
        self._judge.refresh()
        if symptom.kind == Kind.TIMEOUT:  # It has taken long enough already.
            return True
        again = KINDS[self._subject.test].examine(self._judge, case, both=False)
        self._repeated[symptom] += again.symptom == symptom
        return again.symptom == symptom

    def _is_explained(self, case: Case, verdict: Verdict, profiles: list[Profile]) -> bool:
        assert verdict.symptom is not None
        for lookup in (self.accepted.excusing, self.found.explaining):
            if explained := explanation(lookup, profiles, verdict.symptom):
                finding, profile = explained
                # A larger model may fail for other reasons too, so it is no variant of a node's.
                whole = profile is profiles[0] and finding.is_news(profile)
                sample = replace(sample_of(case, verdict, whole=whole), profile=profile)
                self.batch.explained.append((finding.id, sample))
                return True
        return False

    def _disputed(self, case: Case, verdict: Verdict) -> None:
        if len(case.nodes) == 1 and verdict.difference:
            node, kind = case.nodes[0], verdict.difference.kind
            name = f"{node.op}-{node.version}-{'shape' if kind == Kind.SHAPE else 'value'}"
            stored = replace(reproducer_of(case, verdict), earlier_calls=())
            self.batch.disputes.setdefault(
                name, Dispute(name, node.op, case.opset, verdict.detail, stored)
            )
