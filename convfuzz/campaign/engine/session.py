"""What `run`, `scan` and `check` feed their cases to. It accounts for every one that fails."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from convfuzz.baseline.file import Baseline
from convfuzz.campaign.engine.backlog import Backlog
from convfuzz.campaign.engine.builders import is_idiom
from convfuzz.campaign.engine.events import Listener
from convfuzz.campaign.engine.evidence import Evidence
from convfuzz.campaign.engine.ledger import Ledger, slim
from convfuzz.campaign.engine.tally import Tally
from convfuzz.campaign.engine.units import Batch, Context, Examined, Failure, Subject
from convfuzz.errors import UsageError
from convfuzz.store import folders
from convfuzz.store.records import Checked, Progress, State
from convfuzz.store.store import Store
from convfuzz.triage.finding import ANY_OP, NO_REPRODUCER, Excuse, Finding, Status
from convfuzz.triage.knowledge import Knowledge
from convfuzz.triage.profiles import Sample, size_of
from convfuzz.triage.replaying import Replayed
from convfuzz.triage.triage import Triaged

_MANY_FINDINGS = 3
_FEWER_PROBES = 48
_LARGEST_VARIANT = 1500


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
        self.ledger = Ledger(store, campaign, self.plan.target, baseline, listener)
        self.backlog = Backlog(self.plan.graphs)
        self.tally = Tally(summary.progress)
        self.notes = list(baseline.warnings(self.plan.target))
        self._evidence = Evidence()
        self._earlier: dict[str, tuple[Excuse, ...]] = {}
        """For each finding whose excuses this campaign learns, those that it had before."""
        self._stored: dict[str, Finding] = {}
        self._aliases: dict[str, str] = {}
        """For ids that workers may still use, the findings that stand for them now."""
        self._entries: dict[tuple[str, ...] | None, tuple[Finding, ...]] = {}
        self._disputes: set[str] = set()
        self._unreported, self._own_faults = 0, summary.progress.own_faults
        self._untriaged = 0
        for finding in summary.findings:
            with contextlib.suppress(UsageError):
                self.ledger.findings[finding.id] = self._met(folders.with_cases(finding))

    def recognise_stored(self) -> None:
        """For a session that replays nothing: a failure may be one of the store's findings."""
        target = self.plan.target
        stored = self.store.findings(
            target.name, target.mode, lambda f: f.groups and f.status != Status.FIXED
        )
        self._stored = {f.id: f for f in stored if f.id not in self.ledger.accepted}

    def context(self, subject: Subject | None = None) -> Context:
        """What a worker must know to judge cases of a subject, or of any."""
        alone = subject and not self.plan.graphs and not is_idiom(subject.name)
        scopes = (subject.name, ANY_OP) if subject and alone else None
        if scopes not in self._entries:
            entries = self.ledger.accepted.values()
            chosen = (
                f
                for f in entries
                if scopes is None or f.trigger.scope in scopes or scopes[0] in f.affects
            )
            self._entries[scopes] = tuple(replace(slim(f), traits={}) for f in chosen)
        found = (*self.ledger.new(scopes), *self._stored.values())
        witnessed = self._evidence.witnessed(subject) if subject else frozenset()
        many = len(self.ledger.findings) >= _MANY_FINDINGS * (1 if self.plan.seconds else 4)
        return Context(
            self.plan,
            found,
            self._entries[scopes],
            witnessed,
            _FEWER_PROBES if many else Context.probes,
        )

    def replayed(self, stored: Finding, result: Replayed) -> Finding | None:
        self._entries.clear()
        finding = self.ledger.replayed(stored, result)
        return finding and self._met(finding)

    def _met(self, finding: Finding) -> Finding:
        """Note a finding that earlier work has left, and that still stands."""
        if finding.status == Status.NEW and not finding.untried:
            self._earlier.setdefault(finding.id, finding.excuses)
        return finding

    def add(self, subject: Subject, batch: Batch, unit: int = 0, counted: bool = False) -> None:
        """With `counted`, the cases were drawn again only for their failures."""
        if not counted:
            self.tally.add(subject, batch)
        self._unreported += batch.outcomes.failed
        self.own_fault(batch.fault)
        self._evidence.passing(subject.test, batch.passing)
        for failure in batch.failures:
            self._sort(replace(failure, unit=unit))
        for failure in batch.inherited:
            self._account(self.ledger.inherited(failure.finding).id, [failure.sample])
        for name, sample in batch.explained:
            self._account(name, [sample])
        for name, failure in self.backlog.grouped():
            self._account(name, [failure.sample])
        for name in batch.disputes.keys() - self._disputes:
            self._disputes.add(name)
            self.store.add_dispute(batch.disputes[name])

    def _sort(self, failure: Failure) -> None:
        known = Knowledge(self.context(failure.subject).found, failure.subject.test)
        if failure.finding.showed:
            self._aliases[failure.finding.id] = self.report(failure.finding, [failure.sample]).id
        elif finding := known.explaining(failure.sample.profile, failure.symptom):
            self._account(finding.id, [failure.sample])  # It was found while this was drawn.
        else:
            self.backlog.add(failure)

    def shrunk(self, failure: Failure, result: Examined) -> None:
        """Take what became of a failure of the backlog."""
        self.own_fault(result.fault)
        if result.triaged is None and not result.fault:
            self.backlog.put_back(failure)
            return
        before = {*self.ledger.findings}
        finding = self.triaged(result.triaged or Triaged(failure.finding), [failure.sample])
        again = finding.id in before and finding.status == Status.NEW
        self.backlog.done(failure, finding.id if again else "")
        if finding.status == Status.NEW:
            self._supersede(finding, self.ledger.named(failure.finding).id)
            self._account(finding.id, [f.sample for f in self.backlog.explained_by(finding)])
        for name, other in self.backlog.grouped():
            self._account(name, [other.sample])

    def triaged(self, result: Triaged, cases: Sequence[Sample]) -> Finding:
        """The finding that now stands for these failing cases."""
        test = result.finding.trigger.test
        if result.duplicate:
            finding = self._finding(result.finding.id)
            if finding.status == Status.NEW and result.when:
                self.ledger.adopt(replace(finding, trigger=finding.trigger.widened(result.when)))
        else:
            finding = self.ledger.record(self.ledger.named(result.finding))
        self._evidence.passing(test, result.passing, near=finding.id)
        for sample in sorted(result.failing, key=lambda s: size_of(s.reproducer or NO_REPRODUCER)):
            self._seen(finding.id, sample)
        self._account(finding.id, cases)
        if finding.status == Status.NEW and not result.duplicate:
            self._earlier.setdefault(finding.id, finding.excuses)
            self._learn(finding.id)
        return self.ledger.findings[finding.id]

    def report(self, finding: Finding, cases: Sequence[Sample] = ()) -> Finding:
        return self.triaged(Triaged(finding), cases)

    def regressed(self, finding: Finding) -> None:
        """Take a case that the baseline remembers as passing. It is new, whatever entry matches."""
        known = Knowledge(self.ledger.new(), finding.trigger.test)
        if same := known.explaining(finding.profile(), finding.trigger.symptom):
            same = self.ledger.findings[same.id]
            self.ledger.adopt(replace(same, lost=tuple(sorted({*same.lost, *finding.lost}))))
        else:
            self.report(finding)

    def probed(self, result: Examined) -> None:
        """Take the fresh cases on which the trigger of an untried finding was tried."""
        self.own_fault(result.fault)
        if result.triaged and (finding := self.ledger.findings.get(result.triaged.finding.id)):
            self._earlier.setdefault(finding.id, finding.trigger_as_excuses())
            self.ledger.adopt(replace(finding, steady=result.triaged.finding.steady))
            self.triaged(result.triaged, [])

    def _finding(self, name: str) -> Finding:
        if name in self._stored:
            self._aliases[name] = self._met(self.ledger.record(self._stored.pop(name))).id
        return self.ledger.known(self._aliases.get(name, name))

    def _account(self, name: str, cases: Iterable[Sample]) -> None:
        """The one place where a failing case is put down to a finding that the campaign reports."""
        for sample in cases:
            self._seen(self._finding(name).id, sample)
            self._unreported -= 1

    def _seen(self, name: str, sample: Sample) -> None:
        finding = self.ledger.findings[name]
        self._evidence.failing(finding, sample)
        if finding.status == Status.KNOWN and finding.is_news(sample.profile):
            return  # No failure widens what is known.
        if sample.reproducer and size_of(sample.reproducer) > _LARGEST_VARIANT + 2 * size_of(
            finding.reproducer
        ):
            return  # It would be kept, and replayed by every run. A small case will come.
        if finding.trigger.scope not in (sample.profile.scope, ANY_OP):
            sample = replace(sample, reproducer=None)
        self.ledger.adopt(finding.seen_in(sample, self.plan.opsets))

    def _supersede(self, finding: Finding, shrunk_from: str) -> None:
        for name in self.ledger.supersede(finding, shrunk_from):
            self._aliases[name] = finding.id
            self._earlier.pop(name, None)

    def _learn(self, name: str) -> None:
        finding = self.ledger.findings[name]
        excuses = self._evidence.excuses(finding, self._earlier[name], finding.status == Status.NEW)
        self.ledger.adopt(replace(finding, excuses=excuses))

    def own_fault(self, note: str) -> None:
        self._own_faults += bool(note)
        if note and note not in self.notes:
            self.notes.append(note)

    def finish(self) -> None:
        """Report what is left of the backlog as it is, and settle each finding's excuses."""
        for name, failures in self.backlog.leftovers():
            samples = [failure.sample for failure in failures]
            if name:
                self._account(name, samples)
            else:
                self._untriaged += len(failures) - 1
                self.report(failures[0].finding, samples)
        for name in self._earlier:
            self._learn(name)
        self.store.add_passes(self.campaign, self._evidence.passes(self.ledger.findings.values()))

    def save(
        self,
        state: State,
        seconds: float,
        units: Mapping[str, tuple[int, ...]] = {},
        unexplained: Mapping[str, tuple[int, ...]] = {},
        checked: Checked | None = None,
    ) -> Progress:
        self.ledger.flush()
        progress = replace(
            self.tally.progress(seconds, len(self.ledger.findings), len(self._disputes)),
            units=units,
            unexplained=unexplained,
            untriaged=self._untriaged,
            unreported=self._unreported,
            own_faults=self._own_faults,
            checked=checked,
        )
        self.store.save_progress(self.campaign, state, progress, self.ledger.versions, self.notes)
        return progress
