"""Settings from convfuzz.toml or `[tool.convfuzz]`, and the plan that they give with the flags."""

from __future__ import annotations

import os
import re
import secrets
import shutil
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic

from convfuzz.baseline.file import FILE, Baseline, read_baseline
from convfuzz.campaign import arguments
from convfuzz.campaign.builders import opset_groups, subject_names
from convfuzz.errors import UsageError
from convfuzz.files import read_text
from convfuzz.reporting.words import spans
from convfuzz.store.records import Plan
from convfuzz.targets.target import Mode, Target
from convfuzz.triage.finding import Finding
from convfuzz.verdicts.verdict import Test
from convfuzz_strategies.schemas import OPSETS, PADDLE_DTYPES

DEFAULT_EXAMPLES = 500
CONVERTERS = ("builtin", "x2paddle")

_PLUGIN = re.compile(r"[^\W\d]\w*(\.\w+)*:[^\W\d]\w*(\.\w+)*")

Positive = Annotated[int, pydantic.Field(strict=True, gt=0)]
Duration = str | pydantic.StrictFloat
Words = str | list[str]


class NamedTarget(pydantic.BaseModel, extra="forbid"):
    target: str
    python: str | None = None
    mode: str | None = None


class Settings(pydantic.BaseModel, extra="forbid"):
    """Each field has the meaning of the flag of the same name. None is not set."""

    format: Literal[1] = 1
    target: str | None = None
    target_python: str | None = None
    mode: str | None = None
    case_timeout: Duration | None = None
    ops: Words | None = None
    opset: str | pydantic.StrictInt | list[pydantic.StrictInt] | None = None
    dtypes: Words | None = None
    test: Words | None = None
    graphs: pydantic.StrictBool | None = None
    max_examples: Positive | None = None
    time: Duration | None = None
    seed: pydantic.StrictInt | None = None
    workers: Positive | None = None
    out: Path | None = None
    baseline: Path | None = None
    tolerances: dict[
        Literal["float64", "float32", "float16", "bfloat16"],
        Annotated[float, pydantic.Field(gt=0, lt=1)],
    ] = {}
    targets: dict[str, NamedTarget] = {}

    def overridden(self, **flags: Any) -> Settings:
        """Flags win. A budget flag replaces the whole budget, and a target its interpreter."""
        given = {name: value for name, value in flags.items() if value is not None}
        if given.keys() & {"time", "max_examples"}:
            given = {"time": None, "max_examples": None} | given
        if given.get("target", self.target) != self.target:
            given = {"target_python": None} | given
        return self.model_copy(update=given)

    @property
    def folder(self) -> Path:
        return (self.out or Path("reports")).expanduser()

    @property
    def baseline_path(self) -> Path:
        return self.baseline.expanduser() if self.baseline else self.folder / FILE

    def read_baseline(self) -> Baseline:
        """A file that was asked for must exist; the default one need not."""
        return read_baseline(self.baseline_path, required=self.baseline is not None)

    def chosen_target(self, default_timeout: float = Target.timeout) -> Target:
        name = (self.target or "builtin").strip()
        name = name.lower() if name.lower() in CONVERTERS and name not in self.targets else name
        named = self.targets.get(name, NamedTarget(target=name))
        if named.target not in CONVERTERS and not _PLUGIN.fullmatch(named.target):
            hint = arguments.suggestion(named.target, [*CONVERTERS, *self.targets])
            choices = ", ".join([*CONVERTERS, *self.targets])
            raise UsageError(
                f"unknown target {named.target!r}{hint or f'; give {choices} or module:callable'}"
            )
        modes = arguments.chosen(self.mode or named.mode or "eager", list(Mode), "mode")
        if len(modes) != 1:
            raise UsageError("give one mode: eager or export")
        if modes[0] == Mode.EXPORT and named.target not in CONVERTERS:
            raise UsageError(f"{name} is a plugin, which has one mode; leave out --mode export")
        python = self.target_python or named.python
        if python and named.target == "builtin":
            raise UsageError("the builtin converter runs in this Python; leave out --target-python")
        timeout = default_timeout if self.case_timeout is None else self.case_timeout
        return Target(
            name,
            Mode(modes[0]),
            python and _interpreter(python),
            arguments.seconds(timeout),
            {str(dtype): error for dtype, error in self.tolerances.items()},
            None if named.target == name else named.target,
        )

    def replaying(self, finding: Finding, target: str | None, mode: str | None) -> Settings:
        """The settings for running a finding again: on its own target, unless another is named."""
        if target not in (None, finding.target):
            return self.model_copy(update={"mode": mode}).overridden(target=target)
        python = finding.python if finding.python and os.path.exists(finding.python) else None
        own = NamedTarget(target=finding.source or finding.target, python=python)
        targets = {finding.target: own} | self.targets
        return self.overridden(target=finding.target, mode=mode or finding.mode, targets=targets)

    def chosen_seed(self) -> int:
        return secrets.randbelow(1 << 31) if self.seed is None else self.seed

    def plan(self, everything: bool = False, shard: str | None = None) -> Plan:
        opsets = OPSETS
        if self.opset is not None:
            listed = self.opset if isinstance(self.opset, list) else [self.opset]
            opsets = arguments.opsets(",".join(map(str, listed)))
        everything = everything or [w.lower() for w in arguments.words(self.ops or [])] == ["all"]
        tests = arguments.chosen(self.test or "values", list(Test), "kind of test")
        if self.graphs and tests != [Test.VALUES]:
            raise UsageError("graphs are tested for values only; leave out --graphs or --test")
        if Test.GRADIENTS in tests and self.chosen_target().mode == Mode.EXPORT:
            raise UsageError("an export has no gradients; leave out --mode export or that test")
        untimed = DEFAULT_EXAMPLES if self.time is None else None
        return Plan(
            names=self._names(opsets, everything),
            target=self.chosen_target(),
            opsets=opsets,
            dtypes=PADDLE_DTYPES if self.dtypes is None else arguments.dtypes(self.dtypes),
            seed=self.chosen_seed(),
            max_examples=self.max_examples or untimed,
            seconds=None if self.time is None else arguments.seconds(self.time),
            everything=everything,
            graphs=bool(self.graphs),
            tests=tuple(map(Test, tests)) or (Test.VALUES,),
            shard=(1, 1) if shard is None else arguments.shard(shard),
        )

    def _names(self, opsets: Sequence[int], everything: bool) -> tuple[str, ...]:
        known = subject_names(bool(self.graphs))
        if everything:
            return tuple(name for name in known if opset_groups(name, opsets))
        names = arguments.chosen(self.ops or [], known, "op", "; `convfuzz ops` lists them")
        if not names:
            raise UsageError("name the ops to fuzz, as in `convfuzz run Unsqueeze`, or give --all")
        for name in names:
            if not opset_groups(name, opsets):
                exists = spans(opset for group in opset_groups(name, OPSETS) for opset in group)
                raise UsageError(f"{name} is not in opset {spans(opsets)}; it is in {exists}")
        return tuple(names)


def _interpreter(python: str) -> str:
    path = os.path.expanduser(python)
    found = shutil.which(os.path.join(path, "bin", "python") if os.path.isdir(path) else path)
    if found is None:
        raise UsageError(f"{python} is not a Python interpreter that can be run")
    return os.path.abspath(found)  # Not resolved: a link is what makes it a virtual environment.


def read_settings(path: Path | None = None) -> Settings:
    """From `path`, or else from convfuzz.toml or pyproject.toml in the current folder."""
    if path is None:
        candidates = (Path("convfuzz.toml"), Path("pyproject.toml"))
        path = next((candidate for candidate in candidates if candidate.is_file()), None)
        if path is None or (path == candidates[1] and b"convfuzz" not in _ascii(path)):
            return Settings()
    try:
        table = tomllib.loads(read_text(path.expanduser()))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from error
    if path.name == "pyproject.toml" or isinstance(table.get("tool"), dict):
        tools = table.get("tool")
        table = tools.get("convfuzz", {}) if isinstance(tools, dict) else {}
    if not isinstance(table, dict):
        raise UsageError(f"{path}: tool.convfuzz must be a table")
    try:
        settings = Settings.model_validate({k.replace("-", "_"): v for k, v in table.items()})
    except pydantic.ValidationError as invalid:
        raise UsageError(f"{path}: {_problem(invalid)}") from None
    return _anchored(settings, path.expanduser().parent)


def _ascii(path: Path) -> bytes:
    """Enough of another tool's file to tell whether it speaks of us, whatever its encoding."""
    try:
        return path.read_bytes().replace(b"\0", b"")
    except OSError:
        return b""


def _problem(invalid: pydantic.ValidationError) -> str:
    error = invalid.errors()[0]
    place = [str(part) for part in error["loc"]]
    if error["type"] != "extra_forbidden":
        key = ".".join(place if place[0] in ("targets", "tolerances") else place[:1])
        return f"{key.removesuffix('.[key]')}: {error['msg'].lower()}"
    known = NamedTarget.model_fields if len(place) > 1 else Settings.model_fields
    hint = arguments.suggestion(place[-1], known) or f"; the keys are {', '.join(known)}"
    return f"unknown key {'.'.join(place)!r}{hint}"


def _anchored(settings: Settings, folder: Path) -> Settings:
    """Paths in a file count from that file."""

    def program(python: str | None) -> str | None:
        return str(folder / os.path.expanduser(python)) if python and "/" in python else python

    for named in settings.targets.values():
        named.python = program(named.python)
    settings.target_python = program(settings.target_python)
    settings.out = settings.out and folder / settings.out.expanduser()
    settings.baseline = settings.baseline and folder / settings.baseline.expanduser()
    return settings
