"""The ways in which the converter declines a model."""


class ModelError(ValueError):
    """The model, or an input to it, is not valid ONNX or could not be computed."""


class UnsupportedError(NotImplementedError):
    """The model is valid, but needs something that this converter or Paddle lacks."""
