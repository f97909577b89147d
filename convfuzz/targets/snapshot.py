"""A record of which code a target was, from which a later run can get that code again."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from convfuzz.errors import BrokenError


class Unavailable(BrokenError):
    """The recorded code cannot be had. The message says why, and what to do."""


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


@dataclass(frozen=True)
class Part:
    """A top-level package or file: that of a commit or of a release, or none, and then edited."""

    name: str
    digest: str
    commit: str = ""
    tracked: str = ""
    """Its path in the repository."""
    release: str = ""
    """On the package index, as `x2paddle==1.6.0`."""
    texts: Mapping[str, str] = field(default_factory=dict)
    """The files that were added or changed, by paths that start with its name."""
    removed: tuple[str, ...] = ()
    obstacle: str = ""

    @property
    def is_edited(self) -> bool:
        return bool(self.texts or self.obstacle)


@dataclass(frozen=True)
class Snapshot:
    digest: str
    """Of the entry and of all the target's own files."""
    libraries: Mapping[str, str]
    """The version of each other distribution that the target loads."""
    entry: str = "builtin"
    """`builtin`, `x2paddle` or `module:callable`."""
    parts: tuple[Part, ...] = ()
    optional: tuple[str, ...] = ()
    """The libraries that only some of its files or functions import, as X2Paddle does torch."""

    def with_parts(self, parts: Sequence[Part]) -> Snapshot:
        digest = digest_of([self.entry, {part.name: part.digest for part in parts}])
        return replace(self, digest=digest, parts=tuple(parts))

    @property
    def key(self) -> str:
        return digest_of([self.digest, dict(self.libraries)])

    @property
    def description(self) -> str:
        bases = (p.release or (p.commit and f"commit {p.commit[:7]}") for p in self.parts)
        named = " and ".join(dict.fromkeys(filter(None, bases))).replace("==", " ")
        if not named:
            return f"the files {self.digest[:7]}"
        return named + " with uncommitted files" * any(part.is_edited for part in self.parts)

    @property
    def obstacle(self) -> str:
        """Why a later run could not get this code once it has changed, if so."""
        return next((part.obstacle for part in self.parts if part.obstacle), "")


@dataclass(frozen=True)
class Commit:
    hash: str
    subject: str
    snapshot: Snapshot
    """The code of this commit, with the accepted libraries."""
    parents: tuple[str, ...] = ()
    """The nearest earlier commits that changed the code."""


def first_bad(commits: Sequence[Commit], shows: Callable[[Commit], bool | None]) -> Commit | None:
    """Bisect commits, given oldest first, into merged branches too.

    `shows` gives None for a commit that does not load. Then the result is the first that is known
    to show the fault. There is none if the newest commit that loads does not show it.
    """
    ancestry: dict[str, set[str]] = {}
    for commit in commits:
        ancestry[commit.hash] = {commit.hash}.union(*(ancestry.get(p, ()) for p in commit.parents))
    suspects, bad = list(commits), None
    while suspects:
        commit = suspects.pop(len(suspects) // 2 if bad else -1)
        if (shown := shows(commit)) is not None:
            bad = commit if shown else bad
            suspects = [c for c in suspects if (c.hash in ancestry[commit.hash]) == shown]
    return bad
