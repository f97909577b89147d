"""What a check advises, in the words of the form that asked for it."""

from __future__ import annotations

import re

_FLAGS = {
    r"--input (.+?)=FILE\.npy(?: (?=--input))": r"\1.npy, ",
    r"--input (.+?)=FILE\.npy": r"\1.npy under “Inputs”",
    r"(?<=, or )--dim\b": "other “Symbolic sizes”",
    r"give it as --input .*": "upload each as a file of its own",
    r"^--dim ": "the size of ",
}


def without_flags(message: str) -> str:
    for flag, words in _FLAGS.items():
        message = re.sub(flag, words, message)
    return message
