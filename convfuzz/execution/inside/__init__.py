"""Code that runs inside a sandbox.

What a target needs of it may run under another interpreter, from Python 3.9 on, in which only
NumPy, onnx and the target are installed.
"""
