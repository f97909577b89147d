"""One wrong line is listed once, and two faults stay two."""

from cli import convfuzz, fuzz


def test_errors_of_one_wrong_line_are_listed_as_one_and_accepted_apart(tmp_path):
    flags = "--target", "shared_helper:prepare", "--dtypes", "float32", "--opset", "13"

    run = fuzz("Ceil Floor Round", None, tmp_path, *flags, examples=30).json
    added = convfuzz("baseline", "update", "--json", cwd=tmp_path).json["added"]

    assert sorted(finding["affects"] for finding in run["findings"]) == [
        ["Ceil", "Floor"],
        ["Round"],
    ]
    assert len(added) == 3
