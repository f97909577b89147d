"""The converters under test.

service.py and the adapters run in the sandbox, perhaps under another interpreter, from Python 3.9
on, in which only NumPy, onnx and the target are installed.
"""
