"""An export's folder holds one whole export, and whatever else its user keeps there."""

import resource

import pytest

import convfuzz
from tests.support.models import parsed

SMALL = "(float[2] x) => (float[2] y) <float[2] w = {1, 2}> { y = Add(x, w) }"
HEAVY = SMALL.replace("[2]", "[9000]").replace("1, 2", ", ".join("1" * 9000))
SINES = " ".join(f"v{i + 1} = Sin(v{i})" for i in range(99))
LONG = f"(float[2] v0) => (float[2] v99) {{ {SINES} }}"


def listing(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("graph", [HEAVY, LONG], ids=["weights", "program"])
def test_a_failed_write_is_reported_and_leaves_the_old_export(tmp_path, graph):
    convfuzz.export(parsed(SMALL), tmp_path)
    before, limits = listing(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)

    resource.setrlimit(resource.RLIMIT_FSIZE, (16_000, limits[1]))
    try:
        with pytest.raises(OSError, match="File too large"):
            convfuzz.export(parsed(graph), tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert listing(tmp_path) == before


def test_a_new_export_replaces_only_the_files_of_the_old_one(tmp_path):
    convfuzz.export(parsed(SMALL), tmp_path)
    (tmp_path / "notes.txt").write_text("mine")

    convfuzz.export(parsed(LONG), tmp_path)

    assert set(listing(tmp_path)) == {"model.json", "names.json", "run.py", "notes.txt"}
    assert "'v0'" in (tmp_path / "run.py").read_text()


def test_a_run_script_of_the_users_own_stays(tmp_path):
    (tmp_path / "run.py").write_text("import convfuzz")

    convfuzz.export(parsed(SMALL), tmp_path)

    assert (tmp_path / "run.py").read_text() == "import convfuzz"
