"""What to try: Hypothesis strategies that draw valid ONNX models and their inputs."""
