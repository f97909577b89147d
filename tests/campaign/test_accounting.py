"""A run with a failing case reports a finding for it, however the run goes."""

import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cli import convfuzz, fuzz
from convfuzz.campaign.engine.units import Batch, Examined, Fuzz, Shrink
from convfuzz.store.folders import read
from kinds import repro
from nightly import Inline, campaign

OPS = "LeakyRelu Neg Floor Relu"


class Troubled(Inline):
    """Each unit meets the next of some mishaps."""

    def __init__(self, mishaps):
        super().__init__()
        self._mishaps = iter(mishaps)

    def finished(self, timeout):
        mishap = next(self._mishaps, "")
        if mishap == "interrupted":
            raise KeyboardInterrupt
        if mishap == "lost":
            return [(self._waiting.pop(), None)]
        if mishap in ("late", "own fault") and isinstance(self.units[-1], Shrink):
            return [(self._waiting.pop(), Examined(None, fault=mishap * (mishap != "late")))]
        return super().finished(timeout)


@settings(max_examples=12, derandomize=True, deadline=None, database=None)
@given(
    st.sets(st.sampled_from(["alpha", "dtype", "text", "fifth"]), min_size=1, max_size=2),
    st.lists(
        st.sampled_from(["", "", "", "lost", "late", "own fault", "interrupted"]),
        min_size=4,
        max_size=12,
    ),
    st.integers(1, 100),
)
@pytest.mark.slow
def test_every_op_with_a_failing_case_is_in_a_finding(faults, mishaps, seed):
    with tempfile.TemporaryDirectory() as out:
        summary = campaign(Path(out), OPS, " ".join(faults), seed, 10, executor=Troubled(mishaps))

    failing = {op for op in OPS.split() if summary.progress.of_op(op).failed}
    assert failing == {op for finding in summary.new for op in finding.seen.affects}
    assert (summary.exit_status == 1, summary.progress.unreported) == (bool(failing), 0)


class Tampering(Inline):
    def __init__(self, **changes):
        super().__init__()
        self._changes = changes

    def finished(self, timeout):
        ((unit, result),) = super().finished(timeout)
        assert isinstance(unit, Fuzz) and isinstance(result, Batch)
        return [(unit, replace(result, **self._changes))]


def test_a_failing_case_that_goes_astray_still_fails_the_run(tmp_path):
    summary = campaign(tmp_path, "Floor", "text", examples=4, executor=Tampering(failures=[]))

    assert (summary.findings, summary.exit_status) == ((), 1)


def test_an_exception_in_convfuzz_itself_gives_status_3(tmp_path):
    summary = campaign(tmp_path, "Floor", "", examples=4, executor=Tampering(fault="a KeyError"))

    assert (summary.exit_status, summary.notes) == (3, ("a KeyError",))


def test_a_failure_that_does_not_repeat_is_marked_with_how_often_it_showed(tmp_path):
    run = fuzz("Relu", "wrong_now_and_then", tmp_path, examples=60)

    (finding,) = run.json["findings"]
    assert finding["title"].endswith("wrong values now and then")
    assert 10 <= finding["showed"][0] <= 20 < finding["showed"][1]
    assert repro(finding["path"]).returncode == 1


@pytest.mark.slow
def test_weights_kept_from_an_earlier_model_give_a_reproducer_of_two(tmp_path):
    run = fuzz("Add", "keeps_weights", tmp_path, "--dtypes", "float32", examples=200)

    finding = next(f for f in run.json["findings"] if f["kind"] == "value")
    assert len(read(Path(finding["path"])).reproducer.before) == 1
    assert convfuzz("replay", finding["id"], cwd=tmp_path).status == 1
    assert repro(finding["path"]).returncode == 1


def test_a_right_target_whose_import_starts_a_thread_does_not_hang(tmp_path):
    flags = ["--target", "threaded:prepare", "--case-timeout", "1"]
    run = fuzz("Relu", None, tmp_path, *flags, examples=8)

    assert (run.status, run.json["outcomes"]["fail"]) == (0, 0)


def test_a_crash_is_a_finding_where_no_oracle_votes(tmp_path):
    run = fuzz("Erf", "crashes_at_once", tmp_path, "--dtypes", "bfloat16,float64", examples=8)

    assert run.json["outcomes"]["fail"] == run.json["checks"] > 0


def test_a_finding_keeps_the_fewest_calls_and_its_script_repeats_them(tmp_path):
    run = fuzz("Relu", "repeats_its_first_results", tmp_path, "--dtypes", "float32", examples=100)

    finding = next(f for f in run.json["findings"] if f["kind"] == "value")
    assert "an earlier call has other inputs" in finding["title"]
    assert len(read(Path(finding["path"])).reproducer.earlier_calls) == 1
    assert repro(finding["path"]).returncode == 1


def test_changing_an_input_is_a_fault(tmp_path):
    (finding,) = fuzz("Relu", "overwrites_its_inputs", tmp_path, examples=10).json["findings"]

    assert (finding["kind"], repro(finding["path"]).returncode) == ("mutation", 1)
