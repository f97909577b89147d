"""An export's folder holds one whole export, and whatever else its user keeps there."""

import resource
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import convfuzz
from convfuzz.converter.overwriting import replacing_own_files
from tests.support.models import parsed

FILES = ("model.json", "names.json", "run.py")
SMALL = "(float[2] x) => (float[2] y) <float[2] w = {1, 2}> { y = Add(x, w) }"
HEAVY = SMALL.replace("[2]", "[9000]").replace("1, 2", ", ".join("1" * 9000))
ALONE = "(float[2] v0) => (float[2] v1) { v1 = Sin(v0) }"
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

    assert set(listing(tmp_path)) == {*FILES, "exported.sha256", "notes.txt"}
    assert "'v0'" in (tmp_path / "run.py").read_text()


def test_a_run_script_of_the_users_own_stays(tmp_path):
    (tmp_path / "run.py").write_text("import convfuzz")

    convfuzz.export(parsed(SMALL), tmp_path)

    assert (tmp_path / "run.py").read_text() == "import convfuzz"


def earlier_export(folder, release):
    if release == "this":
        convfuzz.export(parsed(SMALL), folder)
    else:
        shutil.unpack_archive(Path(__file__).with_name(f"export-{release}.zip"), folder)


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_an_earlier_releases_export_is_replaced(tmp_path, release):
    earlier_export(tmp_path, release)

    convfuzz.export(parsed(ALONE), tmp_path)

    assert set(listing(tmp_path)) == {*FILES, "exported.sha256"}
    assert "'v0'" in (tmp_path / "run.py").read_text()


@pytest.mark.parametrize("release", ["0.2", "this"])
@pytest.mark.parametrize("name", FILES)
def test_a_file_that_no_export_wrote_is_not_replaced(tmp_path, release, name):
    earlier_export(tmp_path, release)
    file = tmp_path / name
    file.write_text(file.read_text() + "# Mine.\n" if name == "run.py" else '{"mine": 1}')
    before = listing(tmp_path)

    with pytest.raises(FileExistsError, match="has been edited"):
        convfuzz.export(parsed(ALONE), tmp_path)

    assert listing(tmp_path) == before


def test_another_models_weights_are_neither_removed_nor_taken_over(tmp_path):
    (tmp_path / "model.pdiparams").write_text("mine")

    with pytest.raises(FileExistsError, match=r"model\.pdiparams"):
        convfuzz.export(parsed(ALONE), tmp_path)


def test_a_second_writer_waits_for_the_first(tmp_path):
    def second():
        with replacing_own_files(tmp_path, "record") as folder:
            (folder / "second").touch()

    with ThreadPoolExecutor() as pool, replacing_own_files(tmp_path, "record") as folder:
        (folder / "first").touch()
        with pytest.raises(TimeoutError):
            pool.submit(second).result(0.2)

    assert set(listing(tmp_path)) == {"second", "record"}
