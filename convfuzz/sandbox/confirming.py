"""A sandbox for a service that may not survive a fork, such as one whose import starts a thread."""

from __future__ import annotations

import collections
from typing import Any

from convfuzz.sandbox.process import CallError, Sandbox


class ConfirmingSandbox(Sandbox):
    """Tries a failed call in a process that was never forked. If that cures it, forks no more."""

    def __init__(self, *launch: Any) -> None:
        super().__init__(*launch)
        self._repeated = collections.Counter[tuple[str, str]]()
        self._has_answered = False

    def call(self, method: str, *arguments: Any, timeout: float) -> Any:
        reply = super().call(method, *arguments, timeout=timeout)
        if not isinstance(reply, CallError):
            self._has_answered |= bool(arguments)
            return reply
        key = reply.how, reply.message if reply.how == "died" else ""
        if not self.forks or not self._is_suspect(reply):
            return reply
        # A fresh process costs an import, and a converter may crash on thousands of cases. Threads
        # are the usual victims of a fork, so with those it is doubted again now and then.
        count = self._repeated[key]
        if count and not (self.threads > 1 and (count + 1).bit_count() == 1):
            self._repeated[key] += 1
            return reply
        # What passes in another fork is unsteady, or needs earlier calls. It is still a failure.
        for _ in range(2 if reply.how == "died" else 1):
            self.refresh()
            again = super().call(method, *arguments, timeout=timeout)
            if not isinstance(again, CallError) or again.how != reply.how:
                return reply
        self._repeated[key] += 1
        return self._unforked(reply, method, arguments, timeout)

    def _is_suspect(self, failure: CallError) -> bool:
        if failure.how == "raised":
            return not self._has_answered or "fork" in failure.message.lower()
        return failure.how != "unsupported"

    def _unforked(
        self, failure: CallError, method: str, arguments: tuple[Any, ...], timeout: float
    ) -> Any:
        fresh = Sandbox(*self.launch, forks=False)
        try:
            for _ in range(2):  # Once might be an unsteady failure's luck.
                reply = fresh.call(method, *arguments, timeout=timeout)
                if isinstance(reply, CallError) and reply.how == failure.how:
                    return failure
        finally:
            fresh.close()
        self.forks = False
        self.restart()
        return reply
