"""The file of accepted findings, and the gate that says whether a failure is known."""
