"""The findings of one campaign: gives each its status, stores it, and announces it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from convfuzz.baseline.file import Baseline
from convfuzz.baseline.matching import Accepted
from convfuzz.campaign.engine.events import Announced, Listener
from convfuzz.reporting.finding_files import finding_files
from convfuzz.store.store import Store
from convfuzz.targets.target import Target
from convfuzz.triage.finding import NO_REPRODUCER, Finding, Status, hashed
from convfuzz.triage.knowledge import Knowledge
from convfuzz.triage.replaying import Replayed
from convfuzz.verdicts.verdict import Outcome, Test


class Ledger:
    def __init__(
        self,
        store: Store | None,
        campaign: str | None,
        target: Target,
        baseline: Baseline,
        listener: Listener = lambda event: None,
    ) -> None:
        self._store, self._campaign, self._target = store, campaign, target
        self._listener, self._entries = listener, baseline.entries
        self.versions: Mapping[str, Mapping[str, str]] = {}
        self.accepted = {finding.id: finding for finding in baseline.accepted(target)}
        """The entries that hold: without those that a replay has shown to be fixed or changed."""
        self.findings: dict[str, Finding] = {}
        """The new and the known."""
        self.fixed: list[Finding] = []
        self._matching: dict[Test, Accepted] = {}
        self._slim: dict[str, Finding] = {}
        self._amended: set[str] = set()

    def new(self, scopes: Iterable[str] | None = None) -> tuple[Finding, ...]:
        """Those that group, of these scopes, and without all that a work unit has no use for."""
        wanted = None if scopes is None else set(scopes)
        found = (f for f in self.findings.values() if f.status == Status.NEW and f.groups)
        chosen = [f for f in found if wanted is None or f.trigger.scope in wanted]
        for finding in chosen:
            if finding.id not in self._slim:
                self._slim[finding.id] = replace(slim(finding), excuses=())
        return tuple(self._slim[finding.id] for finding in chosen)

    def adopt(self, finding: Finding) -> None:
        """Take a finding as it is now. The store gets it with the next `flush`."""
        if self.findings.get(finding.id) is not finding:
            self.findings[finding.id] = finding
            self._slim.pop(finding.id, None)
            self._amended.add(finding.id)

    def flush(self) -> None:
        if self._store and self._amended:
            self._store.amend_findings(
                self.findings[n] for n in self._amended if n in self.findings
            )
        self._amended.clear()

    def _entry_for(self, finding: Finding) -> Finding | None:
        test = finding.trigger.test
        if test not in self._matching:
            self._matching[test] = Accepted(self.accepted.values(), test)
        return self._matching[test].entry_for(finding)

    def _hold(self, name: str, entry: Finding | None) -> None:
        if name in self.accepted and self.accepted.pop(name) and entry:
            self.accepted[name] = entry
        self._matching.clear()

    def known(self, name: str) -> Finding:
        """A finding of this campaign, or an entry that has now shown in it."""
        return self.findings.get(name) or self._write(self.accepted[name], Status.KNOWN)

    def inherited(self, finding: Finding) -> Finding:
        """One for each op and symptom that the older converter of `--against` has too."""
        name = hashed(finding.id, "inherited")
        title = finding.title.replace("(not shrunk)", "as on the older converter")
        return self.findings.get(name) or self._write(
            replace(finding, id=name, title=title), Status.KNOWN
        )

    def named(self, finding: Finding) -> Finding:
        """With an id of its own: an entry that did not excuse it must not lend it one."""
        name = finding.id
        while self._is_taken(name):
            name = hashed(name)
        return replace(finding, id=name)

    def _is_taken(self, name: str) -> bool:
        if name in self.findings:
            return self.findings[name].status == Status.KNOWN
        return name in self._entries and not self._entries[name].expired

    def record(self, finding: Finding, superseding: bool = False) -> Finding:
        """Returns the campaign's finding that stands for it."""
        if finding.id in self.findings:
            self.adopt(self.findings[finding.id].joined(finding))
            return self.findings[finding.id]
        entry = self._entry_for(finding)
        if entry and entry.id != finding.id:
            if self._store and self._store.finding(finding.id):
                self._store.set_status(finding.id, Status.KNOWN)
            return self.known(entry.id)
        return self._write(finding, Status.KNOWN if entry else Status.NEW, superseding)

    def replayed(self, stored: Finding, result: Replayed) -> Finding | None:
        """Returns the finding if it still fails. Only a pass makes it fixed."""
        shown = result.finding
        if result.outcome == Outcome.PASS:
            self._hold(stored.id, None)
            if stored.status != Status.FIXED:
                self.fixed.append(self._write(stored, Status.FIXED))
        if result.outcome != Outcome.FAIL:
            return None
        if shown.id != stored.id:
            self._hold(stored.id, None)
            return self.record(self.named(shown))
        if result.superseding and (entry := self.accepted.get(stored.id)):
            left = replace(entry, opsets=tuple(o for o in entry.opsets if o in shown.opsets))
            self._hold(stored.id, None if result.changed else left)
        return self.record(shown, result.superseding)

    def supersede(self, finding: Finding, shrunk_from: str = "") -> list[str]:
        """Drop the unshrunk findings that a shrunk one stands for, and return their ids."""
        known = Knowledge([finding], finding.trigger.test)

        def is_superseded(other: Finding) -> bool:
            if other.groups or other.changed_from or other.status != Status.NEW:
                return False
            alike = other.trigger.test == finding.trigger.test
            return alike and (
                other.id == shrunk_from
                or bool(known.explaining(other.profile(), other.trigger.symptom))
            )

        gone = [
            other.id for other in self.findings.values() if finding.groups and is_superseded(other)
        ]
        for name in gone:
            lost = {*self.findings[finding.id].lost, *self.findings.pop(name).lost}
            self.adopt(replace(self.findings[finding.id], lost=tuple(sorted(lost))))
            if self._store:
                self._store.replace_finding(name, finding.id)
        return gone

    def _write(self, finding: Finding, status: Status, superseding: bool = False) -> Finding:
        target = self._target
        finding = replace(
            finding, source=target.source, python=target.python, timeout=target.timeout
        )
        finding = replace(finding, status=status, versions=self.versions)
        if self._store:
            finding = self._store.add_finding(
                self._campaign, finding, lambda whole: finding_files(whole, target), superseding
            )
        if status != Status.FIXED:
            self.findings[finding.id] = finding
            self._listener(Announced(finding))
        return finding


def slim(finding: Finding) -> Finding:
    """Every work unit carries findings, so they go without their cases and their long texts."""
    return replace(
        finding,
        detail="",
        trace="",
        oracles={},
        versions={},
        generated={},
        locations=tuple(replace(at, source={}) for at in finding.locations[:1]),
        reproducer=NO_REPRODUCER,
        variants=(),
    )
