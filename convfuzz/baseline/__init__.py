"""The file of accepted findings, and the rule that says whether a failure is known."""
