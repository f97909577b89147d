"""The findings of one campaign or replay: gives each an id of its own, stores and announces it."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping
from dataclasses import replace

from convfuzz.baseline.file import Baseline
from convfuzz.campaign.engine.events import Announced, Listener
from convfuzz.errors import UsageError
from convfuzz.reporting.finding_files import finding_files, report_file
from convfuzz.store import folders
from convfuzz.store.store import Store
from convfuzz.targets.target import Target
from convfuzz.triage.finding import NO_REPRODUCER, Finding, hashed
from convfuzz.triage.grouping import same_fault
from convfuzz.triage.sighting import Sighting, Standing, Status
from convfuzz.triage.titles import told_apart
from convfuzz.verdicts.reproducers import digest_of, size_of

_LARGEST_VARIANT = 1500


class Ledger:
    def __init__(
        self,
        store: Store,
        campaign: str,
        target: Target,
        baseline: Baseline,
        listener: Listener = lambda event: None,
    ) -> None:
        self._store, self._campaign, self._target = store, campaign, target
        self._listener, self._entries = listener, baseline.entries
        self.versions: Mapping[str, Mapping[str, str]] = {}
        self.findings: dict[str, Finding] = {}
        """The new and the known."""
        self.unseen = {e.finding.id: e.finding for e in baseline.of(target) if not e.expired}
        """Those from before, which count once they explain a failure."""
        self._slim: dict[str, Finding] = {}
        self._amended: set[str] = set()

    def explaining(self, scopes: Collection[str] | None) -> tuple[Finding, ...]:
        """Those of these scopes. Every work unit carries them, so they go without their cases."""
        findings = (self.unseen | self.findings).values()
        chosen = [f for f in findings if scopes is None or f.trigger.scope in scopes]
        for f in (finding for finding in chosen if finding.id not in self._slim):
            seen = replace(f.seen, variants=(), versions={}, place=Sighting.place)
            texts = {"detail": "", "trace": "", "traits": {}, "oracles": {}, "generated": {}}
            self._slim[f.id] = replace(f, seen=seen, reproducer=NO_REPRODUCER, **texts)  # type: ignore[arg-type]
        return tuple(self._slim[finding.id] for finding in chosen)

    def finding(self, name: str) -> Finding:
        """One of this campaign, or one from before that has now shown in it."""
        return self.findings.get(name) or self._write(self.unseen[name])

    def add(self, finding: Finding) -> Finding:
        """Returns it as it is stored. Under one id, there is only ever one case."""
        name, case = finding.id, digest_of(finding.reproducer)
        name = hashed(name, Standing.WORSE) if finding.seen.regression else name
        while (other := self._holder(name)) and not self._is_again(other, finding):
            name = hashed(name, case)
        if name in self.findings:
            self.seen(name, finding.seen)
            return self.findings[name]
        named = replace(finding, id=name)
        alike = (f for f in self.findings.values() if f.title.startswith(finding.title))
        taken = {
            f.title for f in alike if f.standing == named.standing and not same_fault(f, named)
        }
        return self._write(replace(named, title=other.title if other else told_apart(named, taken)))

    def _holder(self, name: str) -> Finding | None:
        with contextlib.suppress(UsageError):  # Its folder is gone.
            if name not in self.findings and (stored := self._store.finding(name)):
                return folders.with_cases(stored)
        return self.findings.get(name) or (
            self._entries[name].finding if name in self._entries else None
        )

    def _is_again(self, holder: Finding, finding: Finding) -> bool:
        if holder.id in self.findings and holder.standing != finding.standing:
            return False
        accepted_since = finding.seen.regression and holder.id in self._entries
        return digest_of(holder.reproducer) == digest_of(finding.reproducer) and not accepted_since

    def replayed(self, finding: Finding) -> Finding:
        """Only the first sighting of a fix is news."""
        stored = self._store.finding(finding.id)
        if finding.status == Status.FIXED and stored and stored.status == Status.FIXED:
            self.unseen.pop(finding.id, None)
            return finding
        return self._write(finding, replayed=True)

    def seen(self, name: str, sighting: Sighting) -> None:
        finding = self.finding(name)
        # A large case would be kept, and replayed again and again. A small one will come.
        most = _LARGEST_VARIANT + 2 * size_of(finding.reproducer) if sighting.variants else 0
        if any(size_of(case) > most for case in sighting.variants):
            sighting = Sighting(affects=sighting.affects)
        if (grown := finding.also(sighting)).seen != finding.seen:
            self.amend(grown)

    def amend(self, finding: Finding) -> None:
        """The store gets it with the next `flush`."""
        self.findings[finding.id] = finding
        self._slim.pop(finding.id, None)
        self._amended.add(finding.id)

    def flush(self, regroup: bool) -> None:
        amended = (self.findings[name] for name in self._amended)
        self._store.amend_findings(self._campaign, amended, report_file)
        self._amended.clear()
        if regroup:
            with self._store.writing():
                self._store.regroup(self._target.name, self._target.mode)

    def _write(self, finding: Finding, replayed: bool = False) -> Finding:
        target = self._target
        finding = finding.sighted(
            versions=self.versions,
            source=target.source,
            python=target.python,
            timeout=target.timeout,
        )
        finding = self._store.add_finding(
            self._campaign, finding, lambda whole: finding_files(whole, target), replayed
        )
        self.unseen.pop(finding.id, None)
        self._slim.pop(finding.id, None)
        if finding.status != Status.FIXED:
            self.findings[finding.id] = finding
            self._listener(Announced(finding))
        return finding
