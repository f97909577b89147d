"""A target's code: today's, as it was at a snapshot, and at each commit between."""

from __future__ import annotations

import re
import shutil
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from convfuzz.errors import BrokenError
from convfuzz.targets.environments import Say, cache_folder, made_once, run
from convfuzz.targets.recording import MOST_TEXT, Present, blobs_of
from convfuzz.targets.repository import Repository, blob_id
from convfuzz.targets.snapshot import Commit, Part, Snapshot, Unavailable, digest_of
from convfuzz.targets.target import Target

_BY_HAND = "name an environment that has it with --against-python"
_STEP = r"(?!\.\.?(/|$))[^/\0]+"
_FORMS = {
    "entry": r"builtin|x2paddle|[\w.]+:[\w.]+",
    "name": _STEP,
    "path": rf"{_STEP}(/{_STEP})*",
    "tracked path": rf"\.|{_STEP}(/{_STEP})*",
    "commit": r"[0-9a-f]{40}|[0-9a-f]{64}",
    "release": r"[a-z0-9][a-z0-9-]*==[0-9][\w.!+]*",
}


class Code:
    def __init__(self, target: Target, inventory: Mapping[str, Any]) -> None:
        self._target, self._inventory = target, inventory
        self._present = {p.name: p for p in (Present(**item) for item in inventory["parts"])}
        self.paths = tuple(str(Path(p.place).resolve()) for p in self._present.values())
        """Where the target's own code is loaded from."""
        parts, room = [], MOST_TEXT
        for present in self._present.values():
            parts.append(present.recorded(room))
            room -= sum(len(text.encode()) for text in parts[-1].texts.values())
        libraries, optional = inventory["libraries"], tuple(inventory["optional"])
        self.snapshot = Snapshot("", libraries, target.implementation, (), optional).with_parts(
            parts
        )

    @property
    def versions(self) -> dict[str, str]:
        """For reports: where the code is, its commit or release, and its libraries."""
        parts = self.snapshot.parts
        found = {"python": self._inventory["version"], "path": ", ".join(self.paths)}
        if ":" in self._target.implementation:  # For repro.py, which may be run from any folder.
            found["folder"] = str(Path(self._present[parts[0].name].place).parent)
        if tracked := [part for part in parts if part.commit]:
            is_edited = any(part.is_edited for part in tracked)
            found["commit"] = tracked[0].commit[:12] + " with changes" * is_edited
        releases = dict(part.release.split("==") for part in parts if part.release)
        libraries = self.snapshot.libraries.items()
        return found | releases | {n: v for n, v in libraries if n not in self.snapshot.optional}

    def older(self, snapshot: Snapshot, say: Say = lambda text: None) -> Target:
        """The target as it was. What differs from today's is fetched into the cache, once."""
        _validate(snapshot)
        today = {(part.name, part.digest) for part in self.snapshot.parts}
        parts = [part for part in snapshot.parts if (part.name, part.digest) not in today]
        lone = {name for name, present in self._present.items() if Path(present.place).is_file()}
        if any(part.name in {*lone, *part.texts} for part in parts):  # They are found side by side.
            parts += [part for part in snapshot.parts if part.name in lone and part not in parts]

        def make(folder: Path) -> None:
            for part in parts:
                if (part.name, part.digest) in today:
                    shutil.copy(self._present[part.name].place, folder)
                else:
                    self._fetch(part, folder, say)
                if digest_of(blobs_of(folder / part.name)) != part.digest:
                    raise Unavailable(f"{part.name} does not have its recorded digest; {_BY_HAND}")

        try:
            key = digest_of([self._inventory["platform"], {p.name: p.digest for p in parts}])
            folders = [made_once(cache_folder() / "accepted" / key, make)]
            for name, version in snapshot.libraries.items():
                here = self._inventory["installed"].get(name)
                if here != version and (here or name not in snapshot.optional):
                    folders.append(self._installed(f"{name}=={version}", say))
        except (OSError, Unavailable) as error:
            raise Unavailable(f"cannot get the accepted converter: {error}") from error
        # The code that stays may have been found by a path that an older plugin does not add.
        homes = (str(Path(present.place).parent) for present in self._present.values())
        return replace(
            self._target,
            source=None if snapshot.entry == self._target.name else snapshot.entry,
            packages=("none",),
            first_folders=tuple(map(str, folders)),
            last_folders=tuple(dict.fromkeys([*self._target.last_folders, *homes])),
        )

    def _fetch(self, part: Part, folder: Path, say: Say) -> None:
        if part.release:
            shutil.copytree(self._installed(part.release, say), folder, dirs_exist_ok=True)
        elif part.commit or part.obstacle:
            _write(folder, self._committed(part))
        _write(folder, {name: text.encode() for name, text in part.texts.items()})
        for name in part.removed:
            (folder / name).unlink(missing_ok=True)

    def _committed(self, part: Part) -> dict[str, bytes]:
        """Its files, from its commit, or from any other that has them, as after a squash."""
        around = [*(p.repository for p in self._present.values()), Repository.around(Path.cwd())]
        repositories = list(dict.fromkeys(filter(None, around)))
        paths = _paths([part, *(p for p in self.snapshot.parts if p.name == part.name)])

        def candidates() -> Iterable[tuple[Repository, str]]:
            yield from ((repository, part.commit) for repository in repositories if part.commit)
            for repository in repositories if paths else ():
                yield from ((repository, commit) for commit, *_ in repository.log("--all", *paths))

        for repository, commit in candidates():
            for path in paths:
                blobs = repository.blobs(commit, path, part.name)
                if _digest(blobs, part.texts, part.removed) == part.digest:
                    return repository.contents(blobs)
        if part.obstacle:
            raise Unavailable(f"{part.obstacle}; {_BY_HAND}")
        lost = f"commit {part.commit[:7]} of {part.name}"
        if any(r.ask("rev-parse", "--is-shallow-repository") == "true" for r in repositories):
            raise Unavailable(
                f"this shallow clone lacks {lost}; "
                "check out with `fetch-depth: 0`, or run `git fetch --unshallow`"
            )
        raise Unavailable(f"git has neither {lost} nor its files; fetch it, or {_BY_HAND}")

    def _installed(self, release: str, say: Say) -> Path:
        """A folder that has this release alone, built for the target's interpreter."""

        def install(folder: Path) -> None:
            say(f"Installing {release} for the accepted converter (once)")
            pip = sys.executable, "-I", "-m", "pip", "--python", self._inventory["python"]
            options = "--disable-pip-version-check", "--no-deps", "--no-compile", "--target"
            try:
                run(*pip, "install", *options, str(folder), release)
            except BrokenError as error:
                raise Unavailable(f"pip cannot install {release} ({error}); {_BY_HAND}") from None

        name = f"{release}-{digest_of(self._inventory['platform'])[:10]}"
        return made_once(cache_folder() / "releases" / name, install)

    def commits_since(self, snapshot: Snapshot) -> list[Commit]:
        """Those that changed the code, oldest first. Of several repositories, one after another."""
        _validate(snapshot)
        tracked: dict[Repository, list[Part]] = {}
        for part in self.snapshot.parts:
            if part.commit and (repository := self._present[part.name].repository):
                tracked.setdefault(repository, []).append(part)
        commits: list[Commit] = []
        for repository, parts in tracked.items():
            before = tuple(commit.hash for commit in commits[-1:])
            later = _commits(repository, parts, commits[-1].snapshot if commits else snapshot)
            commits += [replace(commit, parents=commit.parents + before) for commit in later]
        return commits


def _commits(repository: Repository, todays: list[Part], accepted: Snapshot) -> list[Commit]:
    names = {part.name for part in todays}
    was = {part.name: part for part in accepted.parts if part.name in names}
    paths = _paths([*todays, *was.values()])

    def part_at(commit: str, today: Part) -> Part | None:
        old = was.get(today.name, today)
        for path in _paths([today, old]):
            if blobs := repository.blobs(commit, path, today.name):
                # What git never had, such as a generated version.py, stays as it was.
                texts = {name: text for name, text in old.texts.items() if name not in blobs}
                return Part(today.name, _digest(blobs, texts), commit, path, texts=texts)
        return was.get(today.name)

    def is_accepted(commit: str, part: Part) -> bool:
        found = (repository.blobs(commit, path, part.name) for path in paths)
        return any(
            blobs and _digest(_text_blobs(part.texts) | blobs, {}, part.removed) == part.digest
            for blobs in found
        )

    start = next((part.commit for part in was.values() if part.commit), "")
    if start and repository.ask("merge-base", start, "HEAD") != start:
        start = ""
    # Edits may have been committed since, and a squash or a rebase may have replaced the commit.
    for commit, *_ in repository.log(f"{start}..HEAD" if start else "HEAD", *paths):
        if was and all(is_accepted(commit, part) for part in was.values()):
            start = commit
            break
    others, commits = [part for part in accepted.parts if part.name not in names], []
    for commit, parents, subject in repository.log(f"{start}..HEAD", *paths) if start else ():
        parts = [*filter(None, (part_at(commit, today) for today in todays)), *others]
        commits.append(Commit(commit, subject, accepted.with_parts(parts), tuple(parents)))
    return commits[::-1]


def _paths(parts: Iterable[Part]) -> list[str]:
    return list(dict.fromkeys(part.tracked for part in parts if part.tracked))


def _text_blobs(texts: Mapping[str, str]) -> dict[str, str]:
    return {name: blob_id(text.encode()) for name, text in texts.items()}


def _digest(blobs: dict[str, str], texts: Mapping[str, str], removed: Iterable[str] = ()) -> str:
    blobs = blobs | _text_blobs(texts)
    return digest_of({name: blobs[name] for name in blobs.keys() - {*removed}})


def _write(folder: Path, contents: Mapping[str, bytes]) -> None:
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
        (folder / name).chmod(0o755)  # It may be a program that the converter runs.


def _validate(snapshot: Snapshot) -> None:
    """A baseline can be edited, and these become paths and the arguments of git and pip."""
    values = [("entry", snapshot.entry)]
    values += [("release", f"{name}=={version}") for name, version in snapshot.libraries.items()]
    for part in snapshot.parts:
        values += [("name", part.name), *(("path", file) for file in (*part.texts, *part.removed))]
        given = {"commit": part.commit, "release": part.release, "tracked path": part.tracked}
        values += [(form, value) for form, value in given.items() if value]
    for form, value in values:
        if not re.fullmatch(_FORMS[form], value):
            raise Unavailable(
                f"the record of the accepted converter has the invalid {form} {value[:80]!r}; "
                "restore the baseline, or accept the converter again"
            )
