"""Records a part of a target's code as it is today."""

from __future__ import annotations

import base64
import csv
import functools
import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

from convfuzz.targets.inventory import files_of, is_code
from convfuzz.targets.repository import Repository, blob_id
from convfuzz.targets.snapshot import Part, digest_of

MOST_TEXT = 200_000
"""Bytes of files that one snapshot may hold."""


def blobs_of(place: Path) -> dict[str, str]:
    return {name: blob_id(path.read_bytes()) for name, path in files_of(place).items()}


@dataclass(frozen=True)
class Present:
    """A package or file that the target has loaded, as the inventory gives it."""

    place: str
    origin: str | None = None
    """The folder that pip installed it from. It is empty for any other URL."""
    release: str = ""
    record: str = ""
    """The release's list of files."""

    @property
    def name(self) -> str:
        return Path(self.place).name

    @functools.cached_property
    def repository(self) -> Repository | None:
        if self.release or self.origin == "":
            return None
        path = Path(self.origin or self.place).resolve()
        return Repository.around(path if path.is_dir() else path.parent)

    def recorded(self, room: int) -> Part:
        """With the text of the files that its commit or release lacks, if that fits."""
        home, blobs = Path(self.place).parent, blobs_of(Path(self.place))
        part, base = Part(self.name, digest_of(blobs), release=self.release), {}
        if self.release:
            base = self._released(home, blobs)
        elif self.repository and (head := self.repository.ask("rev-parse", "--verify", "HEAD")):
            tracked = self._tracked(self.repository, head)
            if tracked and (base := self.repository.blobs(head, tracked, self.name)):
                part = replace(part, commit=head, tracked=tracked)
        part = replace(part, removed=tuple(sorted(base.keys() - blobs.keys())))
        edited = {name: home / name for name in blobs if blobs[name] != base.get(name)}
        lacking = f"{self.name} has files that are neither committed nor on the package index"
        if sum(path.stat().st_size for path in edited.values()) > room:
            return replace(part, obstacle=f"{lacking}, over {MOST_TEXT // 1000} KB in all")
        try:
            return replace(part, texts={n: p.read_bytes().decode() for n, p in edited.items()})
        except UnicodeDecodeError:
            return replace(part, obstacle=f"{lacking}, and are not text")

    def _tracked(self, repository: Repository, head: str) -> str:
        path = Path(self.origin or self.place).resolve().relative_to(repository.root)
        if not self.origin:
            return str(path)
        # An installed copy does not say where in the repository its source is.
        files = map(Path, repository.listing(head, "."))
        named = {p for file in files for p in (file, file.parent) if p.name == self.name}
        wanted = files_of(Path(self.place)).keys()

        def likeness(p: Path) -> tuple[int, bool, int, Path]:
            shared = wanted & repository.blobs(head, str(p), self.name).keys()
            return len(shared), p.is_relative_to(path), -len(p.parts), p

        return str(max(named, key=likeness, default=""))

    def _released(self, home: Path, blobs: dict[str, str]) -> dict[str, str]:
        """The release's files, with the blob of each that is still as pip installed it."""
        base = {}
        for name, hashed, *_ in csv.reader(Path(self.record).read_text("utf-8").splitlines()):
            if name.partition("/")[0] == self.name and is_code(name):
                content = (home / name).read_bytes() if name in blobs else b""
                now = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
                base[name] = blob_id(content) if hashed == f"sha256={now.decode()}" else ""
        return base
