"""What becomes of the failures that a session is given."""

from dataclasses import replace

import pytest

from convfuzz.baseline.file import Baseline, Entry, Record
from convfuzz.campaign.engine.session import Session
from convfuzz.campaign.engine.units import Batch, Examined
from convfuzz.errors import UsageError
from convfuzz.store import queries
from convfuzz.store.records import State
from convfuzz.store.store import Store
from convfuzz.triage.sighting import Location, Place, Sighting, Status
from convfuzz.verdicts.verdict import Counts, Kind
from convfuzz_strategies.traits.nodes import ANY
from convfuzz_strategies.traits.predicates import YES
from convfuzz_strategies.traits.predicates import Predicate as P
from findings import FIRST, TARGET, failure, finding, plan

NEGATIVE = {P.NEGATIVE_VALUE.of(ANY): (YES,)}


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path) as store:
        yield store


def opened(store, *entries, **changes):
    known = {f.id: Entry(f.sighted(status=Status.KNOWN), "a reason") for f in entries}
    records = (Record(target=TARGET.name, mode=TARGET.mode, ops=("Abs",), code=FIRST),)
    return Session(store, store.create_campaign(plan("Abs", **changes)), Baseline(known, records))


def give(session, *failures):
    for one in failures:
        if not one.finding.seen.regression:
            one = replace(one, finding=session.accepted.settled(one.finding))
        session.add(one.subject, Batch(Counts(failed=1), failures=[one]))


def ended(session):
    session.finish()
    session.save(State.DONE, 1.0)
    summary = session.store.summary(session.campaign)
    assert summary.progress.unreported == 0
    return summary


def test_a_shrunk_finding_takes_the_waiting_failures_that_it_explains(store):
    give(session := opened(store), failure(x=[-2, 1]), failure(x=[-3, 1, 1]), failure(x=[7] * 9))

    session.shrunk(session.backlog.take(), Examined((finding(when=NEGATIVE),)))

    assert sorted(f.title for f in ended(session).new) == [
        "Abs 13: wrong values (not shrunk)",
        "Abs 13: wrong values when an operand has a negative value",
    ]


def test_a_failure_that_there_was_no_time_to_shrink_keeps_its_place(store):
    give(session := opened(store), failure(x=[-2]), failure(x=[3]))
    place = Place((Location("ops.py", 7, "absolute"),))

    session.shrunk(session.backlog.take(), Examined(place=place))

    assert session.backlog.take(unlocated_only=True) is None
    assert [(f.shrunk, f.seen.place) for f in ended(session).new] == [(False, place)]


def test_known_failures_are_listed_without_being_shrunk(store):
    entry = finding(when=NEGATIVE)
    give(session := opened(store, entry), failure(x=[-2]), failure(x=[2]), failure(x=[3]))

    assert session.backlog.take() is None
    summary = ended(session)
    assert (summary.new, sorted(f.shrunk for f in summary.findings)) == ([], [False, True])


@pytest.mark.parametrize("how", [{"worse": True}, {"kind": Kind.SHAPE}, {"op": "Neg"}])
def test_an_entry_covers_no_regression_and_no_other_kind_or_op(store, how):
    entry = finding(when=NEGATIVE)
    give(session := opened(store, entry), failure(**how))

    (new,) = ended(session).new
    assert new.id != entry.id


def test_a_regression_is_shrunk_first_and_never_takes_the_id_of_an_entry(store):
    entry = finding(when=NEGATIVE)
    give(session := opened(store, entry), failure(kind=Kind.SHAPE), failure(worse=True))

    first = session.backlog.take()
    session.shrunk(first, Examined((finding(when=NEGATIVE, worse=True),)))

    (worse,) = session.finish().regressions
    assert (first.finding.standing, worse.title) == ("worse", entry.title)
    assert worse.id != entry.id


def test_two_faults_of_one_op_never_share_a_title(store):
    session = opened(store)
    for message in ("KeyError in a: x", "KeyError in b: y"):
        session.ledger.add(finding(when=NEGATIVE, kind=Kind.ERROR, message=message))

    assert len({f.title for f in ended(session).new}) == 2


def test_a_later_campaign_changes_a_findings_state_but_not_an_earlier_page(store):
    made = (first := opened(store)).ledger.add(finding(when=NEGATIVE))
    page = ended(first).findings

    (second := opened(store)).ledger.add(finding(when=NEGATIVE))
    second.ledger.seen(made.id, Sighting(affects=("Neg",), opsets=(14,), dtypes=("int32",)))
    ended(second)

    assert [f.seen for f in store.summary(first.campaign).findings] == [f.seen for f in page]
    assert store.finding(made.id).seen.dtypes == ("float32", "int32")


def test_another_case_under_a_stored_id_is_a_finding_of_the_same_group(store):
    for x in ([-1], [-2]):
        (session := opened(store)).ledger.add(finding(when=NEGATIVE, x=x))
        ended(session)

    (group,) = queries.faults(store, queries.Filter()).items
    assert len({f.id for f in group}) == 2


def test_a_baseline_that_names_no_converter_is_refused_but_for_a_comparison(store):
    baseline = Baseline({"id": Entry(finding(), "a reason")})

    Session(store, store.create_campaign(plan("Abs", against=TARGET)), baseline)
    with pytest.raises(UsageError, match="baseline prune"):
        Session(store, store.create_campaign(plan("Abs")), baseline)
