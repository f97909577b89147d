"""The findings of one campaign: gives each its status, stores it, and announces it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from convfuzz.baseline.file import Baseline
from convfuzz.campaign.events import Announced, Listener
from convfuzz.campaign.units import Sign
from convfuzz.reporting.builder import unstored_report
from convfuzz.reporting.finding_files import finding_files
from convfuzz.store.records import Plan, Sighting
from convfuzz.store.store import Store
from convfuzz.triage.conditions import Conditions
from convfuzz.triage.finding import ANY_OP, Finding, Found, Status
from convfuzz.verdicts.verdict import Outcome, Verdict
from convfuzz_strategies.patterns.registry import PATTERNS
from convfuzz_strategies.schemas import DTYPES


class Ledger:
    def __init__(
        self, store: Store, campaign: str, plan: Plan, baseline: Baseline, listener: Listener
    ) -> None:
        self._store, self._campaign, self._plan = store, campaign, plan
        self._baseline, self._listener = baseline, listener
        self.versions: Mapping[str, Mapping[str, str]] = {}
        self.findings: dict[str, Finding] = {}
        self._by_scope: dict[str, dict[str, Finding]] = {}
        for sighting in store.summary(campaign).findings:
            self._remember(sighting.finding)

    def _remember(self, finding: Finding) -> None:
        self.findings[finding.id] = finding
        # Every work unit carries these, so they go without their long texts. A wrong result's
        # detail is one line, and kinship reads it.
        detail = finding.detail if finding.kind.silent else ""
        slim = replace(finding, trace="", detail=detail, oracles={}, versions={})
        self._by_scope.setdefault(finding.trigger.scope, {})[finding.id] = slim

    def known_for(self, name: str) -> tuple[Finding, ...]:
        scopes = self._by_scope if self._plan.graphs or name in PATTERNS else (name, ANY_OP)
        return tuple(f for scope in scopes for f in self._by_scope.get(scope, {}).values())

    def earlier(self) -> list[Found]:
        """What a run replays first: baseline entries, then stored findings, for its own scope."""
        target = self._plan.target
        entries = [entry.found for entry in self._baseline.entries]
        stored = self._store.reproducible(target.name, target.mode, self._in_scope)
        chosen = {f.finding.id: f for f in (*stored, *entries) if self._in_scope(f.finding)}
        return [found for name, found in reversed(chosen.items()) if name not in self.findings]

    def _in_scope(self, finding: Finding) -> bool:
        plan, trigger = self._plan, finding.trigger
        if (finding.target, finding.mode) != (plan.target.name, plan.target.mode):
            return False
        if trigger.test not in plan.tests or ("+" in trigger.scope and not plan.graphs):
            return False
        inside = not set(finding.opsets).isdisjoint(plan.opsets)
        inside &= not finding.dtypes or not set(finding.dtypes).isdisjoint(plan.dtypes)
        return inside and not set(finding.affects).isdisjoint(plan.names)

    def replayed(self, found: Found, verdict: Verdict) -> Finding | None:
        """Returns the finding if it still fails. Only a pass makes it fixed."""
        finding = found.finding
        if verdict.outcome == Outcome.PASS:
            listed = any(entry.found.finding.id == finding.id for entry in self._baseline.entries)
            if listed or self._store.status(finding.id) != Status.FIXED:
                self._write(found, Status.FIXED)
            return None
        if verdict.symptom != finding.trigger.symptom or not finding.shrunk:
            return None
        fresh = replace(finding, detail=verdict.detail, trace=verdict.trace)
        return self.record(Found(fresh, replace(found.reproducer, actual=verdict.actual)))

    def record(self, found: Found) -> Finding:
        finding = found.finding
        if finding.id in self.findings:
            return self.extend(finding.id, finding.affects, finding.trigger.when)
        if entry := self._baseline.matching(finding):
            known = entry.found.finding
            if known.id in self.findings:
                return self.extend(known.id, finding.affects, finding.trigger.when)
            finding = replace(finding, id=known.id)
        target = self._plan.target
        finding = replace(
            finding, source=target.source, python=target.python, timeout=target.timeout
        )
        finding = replace(finding, versions=self.versions)
        self._remember(finding)
        sighting = self._write(
            replace(found, finding=finding), Status.KNOWN if entry else Status.NEW
        )
        self._supersede(finding)
        self._listener(Announced(sighting))
        return finding

    def _supersede(self, finding: Finding) -> None:
        """Drop the unshrunk form of a finding, which an interruption has left in the campaign."""
        symptom = finding.trigger.test, finding.trigger.symptom
        for other in [f for f in self.findings.values() if finding.shrunk and not f.shrunk]:
            alike = (other.trigger.test, other.trigger.symptom) == symptom
            if alike and other.op in finding.affects:
                del self.findings[other.id], self._by_scope[other.trigger.scope][other.id]
                self._store.drop_sighting(self._campaign, other.id)

    def _write(self, found: Found, status: Status) -> Sighting:
        files = finding_files(unstored_report(found), found.reproducer, self._plan.target)
        return self._store.add_finding(self._campaign, found, status, files)

    def seen(self, name: str, signs: Sequence[Sign]) -> None:
        """Note the ops, opsets and dtypes of further cases that a finding explains."""
        if not signs:
            return
        finding = self.extend(name, [sign.op for sign in signs])
        dtypes = {*finding.dtypes, *(sign.dtype for sign in signs)}
        changed = replace(
            finding,
            opsets=tuple(sorted({*finding.opsets, *(sign.opset for sign in signs)})),
            dtypes=tuple(dtype for dtype in DTYPES if dtype in dtypes),
        )
        if changed != finding:
            self._remember(changed)
            self._store.amend_finding(changed)

    def extend(self, name: str, ops: Iterable[str], when: Iterable[Conditions] = ()) -> Finding:
        """Note that a finding showed in further ops or patterns, or under further conditions."""
        finding = self.findings[name]
        trigger, general = finding.trigger, finding.trigger.scope == ANY_OP
        affects = {*finding.affects, *(op for op in ops if general or op in PATTERNS)}
        wider = (*trigger.when, *(c for c in when if c not in trigger.when))
        changed = replace(
            finding, affects=tuple(sorted(affects)), trigger=replace(trigger, when=wider)
        )
        if changed != finding:
            self._remember(changed)
            self._store.amend_finding(changed)
        return changed
