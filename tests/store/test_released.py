"""A store that a release wrote opens whole. Each has one finding, of a converter that adds 1."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

from convfuzz.store import folders
from convfuzz.store.records import State
from convfuzz.store.store import Store


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_its_campaign_and_finding_are_all_there(tmp_path, release):
    with zipfile.ZipFile(Path(__file__).with_name(f"store-{release}.zip")) as archive:
        archive.extractall(tmp_path)

    with Store(tmp_path) as store:
        (summary,) = map(store.summary, store.campaigns())
        (listed,) = summary.findings
        stored = store.finding(listed.id)

    assert (summary.state, summary.progress.outcomes.failed) == (State.DONE, 4)
    for finding in (listed, stored, folders.read(Path(listed.path))):
        assert finding.title == "Any op: wrong values on its smallest case"
        assert (finding.status, finding.target) == ("new", "plug:prepare")
        assert (finding.seen.affects, finding.seen.opsets) == (("Neg",), (13,))
        case = folders.with_cases(finding).reproducer
        np.testing.assert_array_equal(case.actual[0], case.expected[0] + 1)
