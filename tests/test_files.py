"""A file or a folder is replaced whole, or not at all."""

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
