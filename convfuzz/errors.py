"""The two errors that end a command with a line of explanation."""

from __future__ import annotations


class UsageError(Exception):
    """The command or its input is wrong. The message says how, in a line. Exit status 2."""


class BrokenError(Exception):
    """The target, or the machinery around it, cannot run at all. Exit status 3."""
