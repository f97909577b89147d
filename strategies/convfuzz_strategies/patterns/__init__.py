"""Patterns: framework idioms that take several ONNX nodes, each with a NumPy result of its own."""
