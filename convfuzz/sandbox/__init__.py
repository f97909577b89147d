"""A child process, its limits and its wire. Knows nothing of ONNX."""
