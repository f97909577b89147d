"""ONNX to Paddle. Knows nothing of fuzzing."""
