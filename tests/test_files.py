"""A file or a folder is replaced whole, or not at all."""

import itertools
import multiprocessing
import signal
import sys

import pytest

from convfuzz import files


def listing(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_a_file_keeps_its_link_and_its_permissions(tmp_path):
    (tmp_path / "real").touch(0o640)
    (tmp_path / "link").symlink_to("real")

    files.replace_file(tmp_path / "link", b"new")

    assert listing(tmp_path) == {"real": "new", "link": "new"}
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("whole", [False, True])
def test_nothing_changes_until_all_is_written(tmp_path, whole):
    folder = tmp_path / "folder"
    folder.mkdir()
    for name in ("model", "weights", "notes"):
        (folder / name).write_text("old")

    def replacing():
        if whole:
            return files.replacing_folder(folder, tmp_path / "staging")
        return files.replacing_files(folder, stale=["weights"])

    with pytest.raises(OSError), replacing() as fresh:
        (fresh / "model").write_text("cut")
        raise OSError
    assert listing(folder) == dict.fromkeys(["model", "weights", "notes"], "old")

    with replacing() as fresh:
        (fresh / "model").write_text("new")
    assert listing(folder) == {"model": "new"} | ({} if whole else {"notes": "old"})


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_files_change_together_whenever_the_writer_is_stopped(tmp_path, stop):
    old, new = {"model": "old", "weights": "old"}, {"model": "new", "names": "new"}

    def write(folder, renames):
        countdown = itertools.count(renames, -1)

        def stop_in_time(event, _):
            if event == "os.rename" and not next(countdown):
                signal.raise_signal(stop)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.addaudithook(stop_in_time)
        with files.replacing_files(folder, stale=["weights"]) as fresh:
            for name, text in new.items():
                (fresh / name).write_text(text)

    for renames in itertools.count():
        (folder := tmp_path / str(renames)).mkdir()
        for name, text in old.items():
            (folder / name).write_text(text)
        writer = multiprocessing.get_context("fork").Process(target=write, args=(folder, renames))
        writer.start()
        writer.join()
        assert {p.name: p.read_text() for p in folder.iterdir() if p.is_file()} in (old, new)
        if writer.exitcode == 0:
            break
    assert renames > 1 and listing(folder) == new
