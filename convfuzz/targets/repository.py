"""Reads a git repository's history. Its working tree and its index are never touched."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import os
import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from convfuzz.targets.inventory import is_code

# In a hook, these would lead every command to the hook's repository.
_REDIRECTIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


def blob_id(content: bytes) -> str:
    """Files are hashed as git does it, so that a commit's digest needs only its listing."""
    return hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()


@dataclass(frozen=True)
class Repository:
    root: Path

    @classmethod
    def around(cls, folder: Path) -> Repository | None:
        root = cls(folder).ask("rev-parse", "--show-toplevel")
        return cls(Path(root)) if root else None

    def _output(self, *arguments: str, given: bytes = b"") -> bytes:
        command = ["git", "-C", str(self.root), "--literal-pathspecs", *arguments]
        env = {name: value for name, value in os.environ.items() if name not in _REDIRECTIONS}
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            return subprocess.check_output(command, input=given, stderr=subprocess.DEVNULL, env=env)
        return b""

    def ask(self, *arguments: str) -> str:
        """What git prints, or nothing if it fails."""
        return os.fsdecode(self._output(*arguments)).rstrip("\n")

    @functools.lru_cache(4096)  # noqa: B019
    def listing(self, commit: str, path: str) -> dict[str, str]:
        """The blob of each regular file at or below a path."""
        rows = self.ask("ls-tree", "-rz", commit, "--", path).split("\0")
        entries = (row.split("\t", 1) for row in rows if row.startswith("100"))
        return {file: details.split()[2] for details, file in entries}

    def blobs(self, commit: str, tracked: str, name: str) -> dict[str, str]:
        """Those of a package or file, by paths that start with the name that it is imported by."""
        found = self.listing(commit, tracked).items()
        renamed = ((str(name / Path(file).relative_to(tracked)), blob) for file, blob in found)
        return {file: blob for file, blob in renamed if is_code(file)}

    def contents(self, blobs: Mapping[str, str]) -> dict[str, bytes]:
        asked = "".join(f"{blob}\n" for blob in blobs.values()).encode()
        stream, found = io.BytesIO(self._output("cat-file", "--batch", given=asked)), {}
        for file in blobs:
            if len(header := stream.readline().split()) == 3:  # A missing blob has no size.
                found[file] = stream.read(int(header[2]) + 1)[:-1]
        return found

    def log(self, revisions: str, *paths: str) -> list[tuple[str, list[str], str]]:
        """The commits that changed these paths, newest first: hash, parents and subject."""
        options = "--topo-order", "--parents", "--format=:%s"
        text = self._output("rev-list", *options, revisions, "--", *paths).decode(errors="replace")
        rows = re.findall(r"^commit (.*)\n:(.*)", text, re.MULTILINE)
        return [(hashes.split()[0], hashes.split()[1:], subject) for hashes, subject in rows]
