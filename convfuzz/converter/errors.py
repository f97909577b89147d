"""The ways in which the converter declines a model."""

import contextlib
from collections.abc import Iterator

BITS_OF_NAN = "an export cannot read the bits of a NaN"
"""How a running export refuses such a BitCast."""


class ModelError(ValueError):
    """The model, or an input to it, is not valid ONNX or could not be computed."""


class UnsupportedError(NotImplementedError):
    """The model is valid, but needs something that this converter or Paddle lacks."""


@contextlib.contextmanager
def blaming_the_model() -> Iterator[None]:
    """A damaged file trips onnx, NumPy and Paddle in too many ways to check for one by one."""
    try:
        yield
    except (ModelError, UnsupportedError):
        raise
    except (ValueError, TypeError, LookupError, OverflowError, AttributeError) as error:
        raise ModelError(f"the model is not valid: {type(error).__name__}: {error}") from error
