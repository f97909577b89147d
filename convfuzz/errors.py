"""The two errors that end a command with a line of explanation."""

from __future__ import annotations


class UsageError(Exception):
    """The command or its input is wrong. Each argument gives a cause, in a line. Exit status 2."""

    def with_hint(self, flags: str) -> UsageError:
        """What to type at a terminal. It stays out of the causes, which the dashboard shows too."""
        self.add_note(flags)
        return self

    def __str__(self) -> str:
        return "\n".join(map(str, self.args))


class BrokenError(Exception):
    """The target, or the machinery around it, cannot run at all. Exit status 3."""
