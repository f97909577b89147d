"""What `run`, `scan` and `check` feed their cases to. It accounts for every one that fails."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from convfuzz.baseline.file import Baseline
from convfuzz.baseline.gate import Accepted
from convfuzz.campaign.engine.backlog import Backlog
from convfuzz.campaign.engine.builders import is_idiom
from convfuzz.campaign.engine.events import Listener
from convfuzz.campaign.engine.ledger import Ledger
from convfuzz.campaign.engine.tally import Tally
from convfuzz.campaign.engine.units import (
    Batch,
    Bisect,
    Context,
    Examined,
    Failure,
    Loaded,
    Replay,
    Subject,
)
from convfuzz.errors import UsageError
from convfuzz.store import folders
from convfuzz.store.records import Checked, Progress, State
from convfuzz.store.store import Store
from convfuzz.triage.finding import ANY_OP, Finding
from convfuzz.triage.grouping import same_fault
from convfuzz.triage.knowledge import Knowledge
from convfuzz.triage.sighting import Sighting, Standing, Status

_FINDINGS_PER_UNIT = 8


class Session:
    def __init__(
        self,
        store: Store,
        campaign: str,
        baseline: Baseline,
        listener: Listener = lambda event: None,
    ) -> None:
        summary = store.summary(campaign)
        self.store, self.campaign, self.plan = store, campaign, summary.plan
        self.accepted = Accepted.in_campaign(baseline, self.plan)
        self.ledger = Ledger(store, campaign, self.plan.target, baseline, listener)
        self.backlog = Backlog(self.plan.graphs)
        self.tally = Tally(summary.progress)
        self.notes = list(baseline.warnings(self.plan.target))
        self._entries = {entry.finding.id: entry for entry in baseline.of(self.plan.target)}
        self._disputes: set[str] = set()
        self._unreported, self._own_faults = 0, summary.progress.own_faults
        self._untriaged = 0
        for finding in summary.findings:
            with contextlib.suppress(UsageError):
                self.ledger.findings[finding.id] = folders.with_cases(finding)

    def start(self, loaded: Loaded) -> None:
        self.ledger.versions = loaded.versions
        self.store.save_start(self.campaign, loaded.versions, loaded.converter)

    def replays(self) -> Iterator[Replay]:
        """Of the entries and the stored findings that lie within the plan."""
        plan = self.plan

        def is_wanted(finding: Finding) -> bool:
            seen, met = finding.seen, finding.id in self.ledger.findings
            inside = finding.op in plan.names and not {*seen.opsets}.isdisjoint(plan.opsets)
            inside &= not seen.dtypes or not {*seen.dtypes}.isdisjoint(plan.dtypes)
            inside &= plan.graphs or not finding.trigger.graph
            return inside and finding.trigger.test in plan.tests and not met

        entries = {
            n: entry.finding for n, entry in self._entries.items() if is_wanted(entry.finding)
        }
        stored = self.store.findings(plan.target.name, plan.target.mode, is_wanted)
        by_subject: dict[Subject, list[Finding]] = {}
        for finding in (entries | {finding.id: finding for finding in stored}).values():
            by_subject.setdefault(Subject(finding.op, finding.trigger.test), []).append(finding)
        for subject, findings in by_subject.items():
            rest = iter(findings)
            while some := tuple(itertools.islice(rest, _FINDINGS_PER_UNIT)):
                accepted = frozenset(f.id for f in some if f.id in self._entries)
                yield Replay(Context(plan), subject, some, accepted)

    def context(self, subject: Subject | None = None) -> Context:
        """What a worker must know to judge cases of a subject, or of any."""
        alone = subject and not self.plan.graphs and not is_idiom(subject.name)
        scopes = (subject.name, ANY_OP) if subject and alone and not self.plan.model else None
        return Context(self.plan, self.ledger.explaining(scopes))

    def add(self, subject: Subject, batch: Batch, unit: int = 0, counted: bool = False) -> None:
        """With `counted`, the cases were run only for their failures."""
        if not counted:
            self.tally.add(subject, batch)
        self._unreported += batch.outcomes.failed
        self.own_fault(batch.fault)
        for finding in batch.replayed:
            expired = finding.id in self._entries and self._entries[finding.id].expired
            is_due = expired and finding.status == Status.KNOWN
            self.ledger.replayed(finding.sighted(status=Status.NEW) if is_due else finding)
        for failure in batch.failures:
            self._sort(replace(failure, unit=unit))
        for name, sighting in batch.explained:
            self._account(name, [sighting])
        self._account_for_the_like()
        for name in batch.disputes.keys() - self._disputes:
            self._disputes.add(name)
            self.store.add_dispute(batch.disputes[name])

    def _sort(self, failure: Failure) -> None:
        finding = failure.finding
        found = Knowledge(self.context(failure.subject).found, failure.subject.test)
        # A known graph may hold a fault that is not, which only reducing it would show.
        settled = finding.status == Status.KNOWN and (
            self.plan.against or not finding.trigger.graph
        )
        if explaining := found.explaining(failure.profile, failure.symptom, finding.standing):
            self._account(explaining.id, [self._sighting(failure)])  # Found while this was drawn.
        elif finding.showed or settled:
            self._report([failure])
        else:
            self.backlog.add(failure)

    def _sighting(self, failure: Failure) -> Sighting:
        return Sighting.of(failure.profile, self.plan.opsets)

    def shrunk(self, failure: Failure, result: Examined) -> None:
        """Take what became of a failure of the backlog."""
        self.own_fault(result.fault)
        if not result.findings and not result.fault:
            self.backlog.put_back(failure, result.place)
            return
        (finding,) = result.findings or [failure.finding]
        others = list(self.ledger.findings.values())
        finding = self.ledger.finding(finding.id) if result.explained else self.ledger.add(finding)
        own = finding.trigger.scope in (failure.profile.scope, ANY_OP)
        self._account(finding.id, [self._sighting(failure) if own else Sighting()])
        again = result.explained or any(same_fault(other, finding) for other in others)
        self.backlog.done(failure, finding, is_news=not again)
        self._account(finding.id, map(self._sighting, self.backlog.explained_by(finding)))
        self._account_for_the_like()

    def _account_for_the_like(self) -> None:
        for name in self.backlog.like_the_last():
            self._account(name, [Sighting()])

    def _report(self, failures: Sequence[Failure]) -> None:
        """The first as it is, for all of them."""
        self._account(self.ledger.add(failures[0].finding).id, map(self._sighting, failures))

    def _account(self, name: str, sightings: Iterable[Sighting]) -> None:
        """The one place where a failing case is put down to a finding that the campaign reports."""
        for sighting in sightings:
            self.ledger.seen(name, sighting)
            self._unreported -= 1

    def own_fault(self, note: str) -> None:
        self._own_faults += bool(note)
        if note and note not in self.notes:
            self.notes.append(note)

    def finish(self) -> Bisect | None:
        """Report what is left of the backlog as it is. Returns the work that remains."""
        for name, failures in self.backlog.leftovers():
            if name:
                self._account(name, [Sighting()] * len(failures))
            else:
                self._untriaged += len(failures) - 1
                self._report(failures)
        worse = [f for f in self.ledger.findings.values() if f.standing == Standing.WORSE]
        return Bisect(tuple(worse)) if worse else None

    def save(
        self,
        state: State,
        seconds: float,
        units: Mapping[str, tuple[int, ...]] = {},
        unexplained: Mapping[str, tuple[int, ...]] = {},
        checked: Checked | None = None,
    ) -> Progress:
        self.ledger.flush(regroup=state != State.RUNNING)
        progress = replace(
            self.tally.progress(seconds, len(self.ledger.findings), len(self._disputes)),
            units=units,
            unexplained=unexplained,
            untriaged=self._untriaged,
            unreported=self._unreported,
            own_faults=self._own_faults,
            checked=checked,
        )
        self.store.save_progress(self.campaign, state, progress, self.notes)
        return progress
