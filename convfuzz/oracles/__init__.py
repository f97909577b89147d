"""onnxruntime and ONNX's reference, and what is known to be wrong in each."""
