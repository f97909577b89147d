"""Whether a failure is known. Nothing else decides that."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator
from dataclasses import replace

from convfuzz.triage.finding import NO_REPRODUCER, Finding
from convfuzz.triage.profiles import Profile, digest_of, model_digest
from convfuzz.verdicts.differences import same_results
from convfuzz.verdicts.verdict import Symptom, Test


class Accepted:
    """The unexpired entries of one target, under one kind of test."""

    def __init__(self, findings: Iterable[Finding], test: Test) -> None:
        self.findings = {f.id: f for f in findings if f.trigger.test == test}
        self._by_scope = collections.defaultdict(list)
        for finding in self.findings.values():
            for excuse in finding.trigger_as_excuses() if finding.untried else finding.excuses:
                for scope in excuse.scopes:
                    self._by_scope[scope].append((finding, excuse))

    def covering(self, profile: Profile) -> Iterator[Finding]:
        """The entries that hold for a case, whatever its symptom."""
        for finding, excuse in self._by_scope.get(profile.scope, ()):
            if not finding.is_news(profile) and excuse.holds(profile):
                yield finding
        for finding in self.findings.values() if profile.model else ():
            # What could not be shrunk has no trigger, so it holds for its own model at least.
            if not finding.shrunk and model_digest(finding.reproducer.model) == profile.model:
                yield finding

    def excusing(self, profile: Profile, symptom: Symptom) -> Finding | None:
        """The entry that makes a failing case known."""
        return next((f for f in self.covering(profile) if f.trigger.accounts_for(symptom)), None)

    def entry_for(self, finding: Finding) -> Finding | None:
        """A finding's own entry, or one that excuses it wherever it was seen."""
        case = finding.reproducer
        if own := self.findings.get(finding.id):
            same_case = case is not NO_REPRODUCER and digest_of(case) == digest_of(own.reproducer)
            changed = (
                own.steady and same_case and not same_results(case.actual, own.reproducer.actual)
            )
            return None if changed else own
        if case is NO_REPRODUCER or finding.lost:
            return None
        profile = replace(finding.profile(), model=model_digest(case.model))
        entry = self.excusing(profile, finding.trigger.symptom)
        if entry and {*finding.dtypes} <= {*entry.dtypes}:
            return entry if {*finding.opsets} <= {*entry.opsets, *profile.opsets} else None
        return None
