"""Flags and files as people type and save them: the same result, or a one-line cause."""

import random

import onnx
import pytest
from google.protobuf import json_format, text_format
from hypothesis import given, seed, settings
from hypothesis import strategies as st

import convfuzz
from convfuzz.baseline.file import read_baseline
from convfuzz.campaign.options import arguments
from convfuzz.campaign.options.settings import Settings, read_settings
from convfuzz.check.inputs import Inputs
from convfuzz.check.model import checked_model
from convfuzz.converter.errors import ModelError
from convfuzz.errors import UsageError
from convfuzz_strategies.drawing.schemas import NEWEST_OPSET
from manual import blocks
from models import parsed

BASELINE = blocks("docs/formats.md", "toml")[0].replace("next release", "下一个 release")
SETTINGS = 'ops = "relu, conv"  # 算子\nmax-examples = 7\n[targets."我的"]\ntarget = "a:b"\n'
MODEL = parsed("""(float[n,2] x) => (float[n,4] y) <float[2] w = {1, 2}, int64[1] a = {1}> {
    t = Add(x, w)  s = Softmax<axis=1>(t)  y = Concat<axis=1>(s, x) }""")
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]


@pytest.mark.parametrize(
    ("text", "opsets"),
    [
        *[(text, range(7, 13)) for text in ("7-12", "7~12", "7..12", " 7 \u2013 12", "-12")],
        ("13", [13]),
        ("13-", range(13, NEWEST_OPSET + 1)),
        ("7,11\uff0c13", [7, 11, 13]),
    ],
)
def test_opsets(text, opsets):
    assert arguments.opsets(text) == tuple(opsets)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("90s", 90), ("5m", 300), ("1h30m", 5400), ("1.5 Min", 90), (0.5, 0.5)],
)
def test_times(text, seconds):
    assert arguments.seconds(text) == seconds


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (arguments.opsets, "12-7", "reversed; write 7-12"),
        (arguments.opsets, "5", "outside 7-"),
        *[(arguments.opsets, text, "cannot read") for text in ("", "-", "7-9-11", "x", "7.5")],
        *[
            (arguments.seconds, text, "cannot read")
            for text in ("", "0", "-5", "1h30", "nan", "5d")
        ],
        (arguments.dtypes, "flaot32", "did you mean float32"),
        (arguments.shard, "0/2", "I from 1 to N"),
    ],
)
def test_what_cannot_be_read_is_refused(read, text, message):
    with pytest.raises(UsageError, match=message):
        read(text)


def test_names_in_any_case_and_with_any_separator():
    assert Settings(ops=["relu,CONV", " add ,", "Relu"]).plan().names == ("Relu", "Conv", "Add")


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_files_in_any_encoding_and_with_crlf(encoding, tmp_path):
    for name, text in (("设 置.toml", SETTINGS), ("known.toml", BASELINE)):
        (tmp_path / name).write_bytes(text.replace("\n", "\r\n").encode(encoding))

    read = read_settings(tmp_path / "设 置.toml")
    (entry,) = read_baseline(tmp_path / "known.toml").entries.values()

    assert (read.plan().names, read.max_examples, [*read.targets]) == (
        ("Relu", "Conv"),
        7,
        ["我的"],
    )
    assert "下一个" in entry.reason


def test_flags_win_over_settings_in_pyproject(tmp_path, monkeypatch):
    text = '[tool.convfuzz]\nops = "Relu"\nseed = 3\nmax_examples = 9\nopset = 13'
    (tmp_path / "pyproject.toml").write_text(text)
    monkeypatch.chdir(tmp_path)

    plan = read_settings().overridden(time="5", opset="14", seed=None).plan()

    assert (plan.seed, plan.opsets, plan.seconds, plan.max_examples) == (3, (14,), 5, None)


@pytest.mark.parametrize(
    ("read", "content", "message"),
    [
        (
            read_settings,
            b"max_exampels = 3",
            "unknown key 'max_exampels'; did you mean max_examples",
        ),
        (read_settings, b"workers = 0", "workers: input should be greater than 0"),
        (read_settings, "# 算子".encode("gbk"), "line 1: not UTF-8"),
        (read_baseline, b"format = 4", "newer convfuzz"),
        (read_baseline, BASELINE.replace("reason", "raeson").encode(), "did you mean reason"),
        (read_baseline, BASELINE.replace("digest", "dijest").encode(), "code.digest"),
    ],
)
def test_a_wrong_file_names_its_fault(read, content, message, tmp_path):
    (tmp_path / "file.toml").write_bytes(content)

    with pytest.raises(UsageError, match=message):
        read(tmp_path / "file.toml")


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (onnx.printer.to_text, "m.txt"),
        (onnx.printer.to_text, "m.ONNXTXT"),
        (text_format.MessageToString, "m.textproto"),
        (json_format.MessageToJson, "m.json"),
    ],
)
@pytest.mark.parametrize("encoding", ENCODINGS[:3])
def test_a_model_in_a_text_format(write, name, encoding, tmp_path):
    for file in (name, "m.onnx"):
        (tmp_path / file).write_bytes(write(MODEL).encode(encoding))

    assert checked_model(tmp_path / name).graph.node == MODEL.graph.node
    with pytest.raises(UsageError, match=r"is text .* \.txt for"):
        checked_model(tmp_path / "m.onnx")


def with_missing_data():
    model = onnx.ModelProto.FromString(MODEL.SerializeToString())
    model.graph.initializer[0].data_location = onnx.TensorProto.EXTERNAL
    model.graph.initializer[0].external_data.add(key="location", value="weights.bin")
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (MODEL.SerializeToString()[:60], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0", "git lfs pull"),
        (b"\n<!DOCTYPE html><html>", "HTML page"),
        (with_missing_data(), "external data"),
        (parsed("() => (float y) { y = Neg(t)  t = Neg(y) }").SerializeToString(), "cycle"),
        (parsed("() => (float y) { y = Neg(t) }").SerializeToString(), "nothing in it defines"),
    ],
    ids=["empty", "truncated", "pointer", "page", "external", "cycle", "undefined"],
)
def test_a_file_that_is_no_model_names_its_fault(content, message, tmp_path):
    (tmp_path / "m.onnx").write_bytes(content)

    with pytest.raises(UsageError, match=message):
        checked_model(tmp_path / "m.onnx")
    with pytest.raises(ValueError, match=r"m\.onnx|not valid|nothing defines"):
        convfuzz.convert(tmp_path / "m.onnx")


def damaged(content, number):
    data, choices = bytearray(content), random.Random(number)
    for _ in range(choices.randint(1, 3)):
        place = choices.randrange(len(data))
        new = choices.choice(
            [b"", bytes([choices.randrange(256)]), bytes([choices.choice(content)])]
        )
        data[place : place + choices.choice([1, 1, 1, 0, 6])] = new
    return bytes(data)


def use_model(path):
    next(Inputs(checked_model(path), {}, {}, 0).attempts())


@pytest.mark.parametrize(
    ("content", "use", "refusals"),
    [
        (SETTINGS.encode(), lambda path: read_settings(path).plan(), UsageError),
        (BASELINE.encode(), read_baseline, UsageError),
        (MODEL.SerializeToString(), use_model, UsageError),
        (
            MODEL.SerializeToString(),
            lambda path: convfuzz.export(path, path.with_name("out")),
            (ModelError, NotImplementedError),
        ),
    ],
    ids=["settings", "baseline", "check", "export"],
)
def test_a_damaged_file_works_or_is_refused(content, use, refusals, tmp_path):
    outcomes = set()

    @seed(1)
    @settings(max_examples=500, database=None, deadline=None)
    @given(st.integers(0, 1 << 32))
    def attempt(number):
        (tmp_path / "file").write_bytes(damaged(content, number))
        try:
            use(tmp_path / "file")
            outcomes.add("works")
        except refusals:
            outcomes.add("refused")

    attempt()
    assert outcomes == {"works", "refused"}
