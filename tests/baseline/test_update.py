"""What accepting writes, which converters it moves, and that the file stays the team's own."""

import datetime
import shutil
import tomllib
from pathlib import Path

import pytest

from convfuzz.baseline.editing import editing
from convfuzz.baseline.file import Baseline, Entry, read_baseline
from convfuzz.baseline.update import accept
from convfuzz.campaign.engine.session import Session
from convfuzz.campaign.engine.units import Batch, Subject
from convfuzz.store.records import State
from convfuzz.store.store import Store
from convfuzz.targets.snapshot import Part, Snapshot
from convfuzz.targets.target import Target
from convfuzz.verdicts.verdict import Counts, Kind, Test
from convfuzz_strategies.traits.nodes import ANY
from convfuzz_strategies.traits.predicates import YES
from convfuzz_strategies.traits.predicates import Predicate as P
from findings import FIRST, SECOND, TARGET, finding, plan

NEGATIVE, NAN = {P.NEGATIVE_VALUE.of(ANY): (YES,)}, {P.NAN.of(ANY): (YES,)}


@pytest.fixture
def known(tmp_path):
    return tmp_path / "new/known.toml"


@pytest.fixture
def campaign(tmp_path):
    def ended(ops, *findings, state=State.DONE):
        with Store(tmp_path / "reports") as store:
            session = Session(store, store.create_campaign(plan(*ops.split())), Baseline())
            cells = {(op, 13): Counts(passed=1) for op in ops.split()}
            session.tally.add(Subject("", Test.VALUES), Batch(Counts(passed=1), cells))
            for made in findings:
                session.ledger.add(made)
            session.save(state, 1.0)
            return store.summary(session.campaign)

    return ended


def converters(path):
    return read_baseline(path).converters(TARGET)


def test_only_the_ops_that_were_tested_move_to_the_new_converter(campaign, known):
    accept(known, campaign("Abs Neg", finding(when=NEGATIVE)), FIRST)
    accept(known, campaign("Neg Relu"), SECOND)

    assert converters(known) == {"Abs": FIRST, "Neg": SECOND, "Relu": SECOND}


def test_an_unfinished_campaign_moves_no_converter(campaign, known):
    accept(known, campaign("Abs"), FIRST)
    done = accept(known, campaign("Abs", finding(worse=True), state=State.INTERRUPTED), SECOND)

    assert (converters(known), done.held, done.known) == ({"Abs": FIRST}, ["Abs"], [])


def test_accepting_one_regression_does_not_accept_another(campaign, known):
    accept(known, campaign("Abs Neg"), FIRST)
    night = campaign("Abs Neg", *(finding(when=when, worse=True) for when in (NEGATIVE, NAN)))
    one, other = (finding.id for finding in night.new)

    held = accept(known, night, SECOND, only=[one])
    assert (converters(known)["Abs"], held.known) == (FIRST, [])
    both = accept(known, night, SECOND, only=[other])
    assert (converters(known), len(both.known)) == ({"Abs": SECOND, "Neg": FIRST}, 2)


def test_a_fault_gets_one_entry_and_a_second_update_changes_nothing(campaign, known):
    night = campaign("Abs", finding(when=NEGATIVE), finding(x=[-3, 2]), finding(kind=Kind.SHAPE))
    first = accept(known, night, FIRST)
    known.write_text(text := f"# ours\n{known.read_text()}# also ours\n")

    again = accept(known, night, FIRST)

    assert (len(first.added), again.added, again.renewed) == (2, [], [])
    assert known.read_text() == text


def test_comments_stay_with_their_entry(campaign, known):
    night = campaign("Abs Neg Relu", *(finding(op, NEGATIVE) for op in ("Abs", "Neg", "Relu")))
    accept(known, night, FIRST, "ticket 7", datetime.date(2020, 1, 1))
    text = known.read_text().replace("\n[[converter]]", "\n# apart\n\n[[converter]]")
    for made in night.new:
        text = text.replace(
            f'[[finding]]\nid = "{made.id}"', f'# on {made.op}\n[[finding]]\nid = "{made.id}"'
        )
        text = text.replace(
            f'op = "{made.op}"', f'# in {made.op}\nop = "{made.op}"  # at {made.op}'
        )
    text = text.replace("2020-01-01", "2020-01-01  # ask again")
    known.write_bytes(text.replace("\n", "\r\n").encode())

    renewed = accept(known, night, FIRST).renewed
    with editing(known) as editor:
        editor.remove(night.new[2].id)

    _, first, second = (after := known.read_bytes().decode()).split("# on ")
    assert (len(renewed), after.count("\n"), "Relu\r" in after) == (3, after.count("\r\n"), False)
    for op, table in (("Abs", first), ("Neg", second)):
        assert f'# in {op}\r\nop = "{op}"  # at {op}' in table and "# ask again" in table
    assert "# apart" in after
    assert {(e.reason, e.expires) for e in read_baseline(known).entries.values()} == {
        ("ticket 7", None)
    }


def test_any_text_survives(known):
    text = "\na \"b\"\r\n[[finding]]\n# c \\ ''' \x1b\x7f 错"
    code = Snapshot("c" * 24, {}, parts=(Part("mine.py", "d" * 24, texts={"mine.py": text}),))
    kept, gone = finding(kind=Kind.ERROR, message=text), finding("Neg")
    with editing(known) as editor:
        editor.put(Entry(kept, text.strip()))
        editor.put(Entry(gone, text.strip()))
        editor.record(TARGET, {"Abs": code})
    with editing(known) as editor:
        editor.remove(gone.id)

    (entry,) = read_baseline(known).entries.values()
    assert (entry.reason, entry.finding.trigger.symptom) == (text.strip(), kept.trigger.symptom)
    assert converters(known) == {"Abs": code}


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_file_is_migrated_with_its_reason_comments_and_date(version, tmp_path):
    known = Path(shutil.copy(Path(__file__).with_name(f"format_{version}.toml"), tmp_path))
    before, comments = read_baseline(known), known.read_text().count("# Ask")

    with editing(known) as editor:
        editor.record(Target("switchable:target"), {"LeakyRelu": FIRST})

    (entry,), after = read_baseline(known).entries.values(), known.read_text()
    assert [entry] == [*before.entries.values()]
    assert (entry.reason, str(entry.expires)) == ("ticket 7", "2099-01-31")
    assert (after.count("# Ask"), "excuses" in after) == (comments, False)
    assert tomllib.loads(after).keys() == {"format", "finding", "converter"}
