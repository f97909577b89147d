"""Ties a process's life to its parent's, so that a killed campaign leaves nothing running."""

import ctypes
import os
import signal
import sys

_SET_PARENT_DEATH_SIGNAL = 1


def die_with_parent(enabled: bool = True) -> None:
    if sys.platform == "linux":
        parent = os.getppid()
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL if enabled else 0)
        if enabled and os.getppid() != parent:
            os._exit(1)
