"""The options of the settings file and of whoever asked, and the plan that they give."""

from __future__ import annotations

import contextlib
import datetime
import keyword
import operator
import os
import re
import secrets
import shlex
import shutil
import tomllib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic

from convfuzz.baseline.file import FILE, Baseline, read_baseline
from convfuzz.baseline.gate import Accepted
from convfuzz.campaign.options import arguments
from convfuzz.campaign.options.parameters import (
    AGAINST,
    FOR_A_TARGET,
    OPTIONS,
    Parameters,
    Side,
    as_flag,
)
from convfuzz.errors import UsageError
from convfuzz.files import read_text
from convfuzz.reporting.builder import campaign_report
from convfuzz.reporting.model import CampaignReport
from convfuzz.reporting.words import spans
from convfuzz.store.records import Plan, Summary
from convfuzz.targets.target import Mode, Target
from convfuzz.triage.finding import Finding
from convfuzz.verdicts.kinds import KINDS
from convfuzz_schemas import DOMAINS
from convfuzz_strategies.blocks.registry import blocks
from convfuzz_strategies.cases.subjects import opset_groups, subject_names
from convfuzz_strategies.drawing.schemas import OPSETS, PADDLE_DTYPES

DEFAULT_EXAMPLES = 500
CONVERTERS = ("builtin", "x2paddle")
NO_TARGET = "none"
"""For `against`, to do without a comparison that the settings ask for."""

_PLUGIN = re.compile(r"[^\W\d]\w*(\.\w+)*:[^\W\d]\w*(\.\w+)*")
_USUAL = Plan((), Target(), OPSETS, PADDLE_DTYPES, seed=0)

Problems = dict[str, str]
"""What is wrong, by option."""


class WrongOptions(UsageError):
    def __init__(self, problems: Problems, settings: Settings) -> None:
        super().__init__(*(f"{settings.called(name)}: {text}" for name, text in problems.items()))
        self.problems = problems


@contextlib.contextmanager
def _blaming(problems: Problems, name: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        problems.setdefault(name, str(error))


class NamedTarget(pydantic.BaseModel, extra="forbid"):
    target: str
    python: str | None = None
    mode: str | None = None


@dataclass(frozen=True)
class Settings(Parameters):
    tolerances: Mapping[str, float] = field(default_factory=dict)
    targets: Mapping[str, NamedTarget] = field(default_factory=dict)
    config: Path | None = None
    """The file, if it was named."""
    file: Path | None = None
    in_file: Collection[str] = ()
    """The options that it sets."""
    asked: Mapping[str, Any] = field(default_factory=dict)
    """What overrides the file."""
    side: Side = as_flag

    def overridden(self, **flags: Any) -> Settings:
        """Flags win. A budget flag replaces the whole budget, and a target its interpreter."""
        given = {name: value for name, value in flags.items() if value is not None}
        cleared = ["time", "max_examples"] if given.keys() & {"time", "max_examples"} else []
        cleared += ["target_python"] * (given.get("target", self.target) != self.target)
        changes: dict[str, Any] = dict.fromkeys(cleared) | given
        return replace(self, **changes, asked={**self.asked, **given})

    def called(self, name: str) -> str:
        """An option, in the words of the side that set it."""
        from_file = name in self.in_file and name not in self.asked
        return f"{name} in {self.file}" if from_file else self.side(name)

    def values(self, problems: Problems) -> dict[str, Any]:
        """Of the options that are set, and that can be read."""
        values = {}
        for name, option in OPTIONS.items():
            if (typed := getattr(self, name)) is not None:
                with _blaming(problems, name):
                    values[name] = option.notation.read(typed)
        return values

    def value(self, name: str) -> Any:
        with self._checking() as problems:
            return self.values(problems).get(name)

    @contextlib.contextmanager
    def _checking(self, refused: Problems | None = None) -> Iterator[Problems]:
        problems = dict(refused or {})
        yield problems
        if problems:
            raise WrongOptions(problems, self)

    @property
    def folder(self) -> Path:
        return Path(self.out or "reports").expanduser()

    @property
    def baseline_path(self) -> Path:
        return Path(self.baseline).expanduser() if self.baseline else self.folder / FILE

    def read_baseline(self) -> Baseline:
        """A file that was asked for must exist; the default one need not."""
        return read_baseline(self.baseline_path, required=self.baseline is not None)

    def baseline_for(self, plan: Plan) -> Baseline:
        """Refuses one that the plan cannot run behind, before any campaign is stored."""
        Accepted.in_campaign(baseline := self.read_baseline(), plan)
        return baseline

    def chosen_seed(self) -> int:
        return _seed(self.values({}))

    def chosen_target(
        self, default_timeout: float = Target.timeout, refused: Problems | None = None
    ) -> Target:
        with self._checking(refused) as problems:
            return self._target({"case_timeout": default_timeout} | self.values(problems), problems)

    def _target(self, values: dict[str, Any], problems: Problems) -> Target:
        name = values.get("target") or "builtin"
        name = name.lower() if name.lower() in CONVERTERS and name not in self.targets else name
        named, known = (
            self.targets.get(name, NamedTarget(target=name)),
            [*CONVERTERS, *self.targets],
        )
        mode, python = Mode.EAGER, values.get("target_python", named.python) or None
        with _blaming(problems, "mode"):
            mode = arguments.one_of(list(Mode), "mode", values.get("mode") or named.mode or mode)
        if named.target not in CONVERTERS and not _PLUGIN.fullmatch(named.target):
            hint = arguments.suggestion(named.target, known)
            hint = hint or f"; give {', '.join(known)} or module:callable"
            problems.setdefault("target", f"unknown target {named.target!r}{hint}")
        elif named.target not in CONVERTERS and mode != Mode.EAGER:
            problems["mode"] = f"{name} is a plugin, which has one mode; choose eager"
        elif named.target == "x2paddle" and mode in (Mode.SOURCE, Mode.SOURCE_EXPORT):
            problems["mode"] = "X2Paddle's source is what its eager mode runs; choose eager"
        with _blaming(problems, "target_python"):
            python = python and _interpreter(python)
        source, timeout = None if named.target == name else named.target, values.get("case_timeout")
        packages = tuple(values.get("trace", ()))
        return Target(
            name, mode, python, timeout or Target.timeout, self.tolerances, source, packages
        )

    def older_than(self, target: Target) -> Target | None:
        with self._checking() as problems:
            return self._older(self.values(problems), target, problems)

    def _older(self, values: dict[str, Any], target: Target, problems: Problems) -> Target | None:
        if values.keys().isdisjoint(AGAINST) or values.get("against") == NO_TARGET:
            return None
        own = {"target": values.get("against", target.name), "mode": str(target.mode)}
        own |= {"target_python": values["against_python"]} if "against_python" in values else {}
        wrong: Problems = {}
        older = self._target({"case_timeout": target.timeout, **own}, wrong)
        problems |= {name.replace("target", "against"): text for name, text in wrong.items()}
        return older

    def target_of(self, finding: Finding) -> Target:
        """For running it again: its own, unless another is named."""
        seen, asked = finding.seen, self.asked
        if asked.get("target", finding.target) != finding.target:
            return replace(self, mode=asked.get("mode")).chosen_target(seen.timeout)
        python = seen.python if seen.python and os.path.exists(seen.python) else None
        own = NamedTarget(target=seen.source or finding.target, python=python)
        settings = replace(self, targets={finding.target: own, **self.targets})
        settings = settings.overridden(**{"target": finding.target, "mode": finding.mode, **asked})
        target, home = settings.chosen_target(seen.timeout), seen.versions.get("target", {})
        # A plugin is found where the campaign found it, if it is nowhere else.
        if "folder" in home and not asked.keys() & {"target", "target_python"}:
            return replace(target, last_folders=(home["folder"],))
        return target

    def plan(self, refused: Problems | None = None) -> Plan:
        """Raises `WrongOptions` with all that is wrong, after what the caller has `refused`."""
        with self._checking(refused) as problems:
            values = self.values(problems)
            values = {"max_examples": None if "time" in values else DEFAULT_EXAMPLES} | values
            planned = {OPTIONS[name].into: value for name, value in values.items()}
            planned = {into: value for into, value in planned.items() if into.isidentifier()}
            planned |= {"seed": _seed(values), "target": self._target(values, problems)}
            plan = replace(
                _USUAL, **planned, against=self._older(values, planned["target"], problems)
            )
            for kind in (KINDS[test] for test in plan.tests):
                if plan.graphs and not kind.on_graphs:
                    other = self.called("graphs")
                    problems["test"] = f"graphs have no {kind.name} test; change this or {other}"
                if plan.target.mode.exports and not kind.on_exports:
                    other = self.called("mode")
                    problems["test"] = f"an export has no {kind.name}; change this or {other}"
            with _blaming(problems, "ops"):
                plan = self._with_names(plan, values.get("ops", ["all"] * ("domain" in values)))
        return plan

    def _with_names(self, plan: Plan, typed: list[str]) -> Plan:
        known, in_a_shell = subject_names(domains=DOMAINS), self.side is as_flag
        if [word.lower() for word in typed] == ["all"]:
            covered = subject_names(plan.graphs, plan.domains)
            wanted = (name for name in covered if plan.graphs or name not in blocks())
            present = tuple(name for name in wanted if opset_groups(name, plan.opsets))
            return replace(plan, names=present, everything=True)
        hint = "; `convfuzz ops` lists them" if in_a_shell else "; see /api/options"
        if not (names := arguments.chosen(typed, known, "op", hint)):
            advice = "name the ops to fuzz, as in `convfuzz run Unsqueeze`, or give --all"
            raise UsageError(advice if in_a_shell else "choose at least one op")
        lacking = {
            name: f"{name} is not in opset {spans(plan.opsets)}; it is in "
            + spans(opset for group in opset_groups(name, OPSETS) for opset in group)
            for name in names
            if not opset_groups(name, plan.opsets)
        }
        for name in sorted({*names} - {*subject_names(plan.graphs, DOMAINS)}):
            lacking[name] = f"{name} is a pattern, and graphs grow only from ops and blocks"
        # The form ticks whole families, not all of which can take part.
        if lacking and (in_a_shell or len(lacking) == len(names)):
            raise UsageError(". ".join(lacking.values()))
        return replace(plan, names=tuple(name for name in names if name not in lacking))

    @property
    def place_flags(self) -> list[str]:
        """Those that make another command work on the same files."""
        places = {"config": self.config} | {
            name: self.asked.get(name) for name in ("out", "baseline")
        }
        return [word for name, path in places.items() if path for word in (f"--{name}", str(path))]

    def command_line(self, plan: Plan) -> str:
        """The command that repeats a campaign. It leaves out what nothing here would change."""
        typed, usual = typed_options(plan), typed_options(_USUAL) | {"seed": None}
        named = self.targets.get(plan.target.name)
        for name in (*self.in_file, *["mode"] * bool(named and named.mode)):
            usual[name] = None
        if not plan.against and {*AGAINST} & {*self.in_file}:
            typed["against"] = NO_TARGET
        for name in ("target_python", *["against_python"] * bool(plan.against)):
            if name in self.in_file:
                typed.setdefault(name, "")
        words = ["run", *(["--all"] if plan.everything else plan.names)]
        if plan.sources:
            words = ["run", *([] if plan.everything else plan.names)]
            words += [word for path in plan.sources for word in ("--from", path)]
            usual["case_timeout"] = None
        elif plan.model:
            command = "scan" if plan.scanned else "replay" if os.path.isdir(plan.model) else "check"
            words = [command, *(plan.scanned or [plan.model]), *plan.input_flags]
            typed = {
                name: value for name, value in typed.items() if name in (*FOR_A_TARGET, *AGAINST)
            }
            usual["case_timeout"] = None  # Each of these commands has its own.
        for name, value in typed.items():
            if name != "ops" and value != usual.get(name):
                words += _flag_words(as_flag(name), value)
        return shlex.join(["convfuzz", *words, *self.place_flags])

    def report(self, summary: Summary) -> CampaignReport:
        return campaign_report(summary, self.command_line(summary.plan))


def typed_options(plan: Plan) -> dict[str, Any]:
    """A plan as one would type it."""
    typed = {"ops": "all" if plan.everything else ",".join(plan.names)}
    for name, option in OPTIONS.items():
        owner = option.into and getattr(plan, option.into.partition(".")[0]) is not None
        if owner and (value := operator.attrgetter(option.into)(plan)) not in (None, ()):
            typed[name] = option.notation.show(value)
    return typed


def _flag_words(flag: str, value: bool | str | list[str]) -> list[str]:
    if isinstance(value, bool):
        return [flag if value else flag.replace("--", "--no-")]
    return [word for one in ([value] if isinstance(value, str) else value) for word in (flag, one)]


def _seed(values: Mapping[str, Any]) -> int:
    # Shards must agree on the seed, and cannot ask each other.
    today = int(f"{datetime.datetime.now(datetime.UTC):%Y%m%d}")
    return int(values.get("seed", today if "shard" in values else secrets.randbelow(1 << 31)))


def _interpreter(python: str) -> str:
    path = os.path.expanduser(python)
    found = shutil.which(os.path.join(path, "bin", "python") if os.path.isdir(path) else path)
    if found is None:
        raise UsageError(f"{python} is not a Python interpreter that can be run")
    return os.path.abspath(found)  # Not resolved: a link is what makes it a virtual environment.


class _Tables(pydantic.BaseModel):
    """What only the file can say."""

    format: Literal[1] = 1
    tolerances: dict[
        Literal["float64", "float32", "float16", "bfloat16"],
        Annotated[float, pydantic.Field(gt=0, lt=1)],
    ] = {}
    targets: dict[str, NamedTarget] = {}


def read_settings(config: Path | None = None) -> Settings:
    """From `config`, or else from convfuzz.toml or pyproject.toml in the current folder."""
    path = config or next(
        filter(Path.is_file, map(Path, ["convfuzz.toml", "pyproject.toml"])), None
    )
    if path is None:
        return Settings()
    table, folder = (
        _table(path, ours=bool(config) or path.stem == "convfuzz"),
        path.expanduser().parent,
    )
    keys, problems, tables = [*OPTIONS, *_Tables.model_fields], [], _Tables()
    try:
        tables = _Tables.model_validate(table)
    except pydantic.ValidationError as invalid:
        for error in invalid.errors():
            key = ".".join(map(str, error["loc"])).removesuffix(".[key]")
            unknown = error["type"] == "extra_forbidden"
            problems.append(
                _unknown(key, [*NamedTarget.model_fields])
                if unknown
                else f"{key}: {error['msg'].lower()}"
            )
    problems += [_unknown(key, keys) for key in table if key not in keys]
    given, unread = {key: table[key] for key in table if key in OPTIONS}, Problems()
    Settings(**given).values(unread)
    if problems := problems + [f"{key}: {text}" for key, text in unread.items()]:
        raise UsageError(*(f"{path}: {problem}" for problem in problems))

    def anchored(place: str | None, always: bool = False) -> str | None:
        """Paths in a file count from that file."""
        return (
            str(folder / os.path.expanduser(place)) if place and (always or "/" in place) else place
        )

    for named in tables.targets.values():
        named.python = anchored(named.python)
    for key in given.keys() & {"target_python", "against_python", "out", "baseline"}:
        given[key] = anchored(given[key], always=key in ("out", "baseline"))
    tolerances = {str(dtype): error for dtype, error in tables.tolerances.items()}
    settings = Settings(**given, tolerances=tolerances, targets=tables.targets)
    return replace(settings, file=path, in_file=[*given], config=config)


def _table(path: Path, ours: bool) -> dict[str, Any]:
    try:
        # Another tool's file is none of our business, whatever its encoding or its faults.
        if not ours and b"convfuzz" not in path.read_bytes().replace(b"\0", b""):
            return {}
        table = tomllib.loads(read_text(path.expanduser()))
    except OSError:
        return {}
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from error
    if path.name == "pyproject.toml" or isinstance(table.get("tool"), dict):
        tools = table.get("tool")
        table = tools.get("convfuzz", {}) if isinstance(tools, dict) else {}
    if not isinstance(table, dict):
        raise UsageError(f"{path}: tool.convfuzz must be a table")
    return {
        key.replace("-", "_") + "_" * keyword.iskeyword(key): value for key, value in table.items()
    }


def _unknown(key: str, known: list[str]) -> str:
    hint = arguments.suggestion(key.rpartition(".")[2], known)
    return f"unknown key {key!r}{hint or '; the keys are ' + ', '.join(known)}"
