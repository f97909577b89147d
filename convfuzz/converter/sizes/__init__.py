"""The one arithmetic of symbolic sizes. It knows nothing of Paddle or of ONNX."""
