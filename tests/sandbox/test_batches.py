"""Several calls in one message."""

from convfuzz.sandbox.process import Sandbox

SERVICE = """
import os

class Service:
    def inverse(self, number):
        return 1 / number if number >= 0 else os.abort()
"""


def test_an_error_or_a_crash_in_a_batch_costs_only_its_own_call(tmp_path, monkeypatch):
    (tmp_path / "inverting.py").write_text(SERVICE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    sandbox = Sandbox("inverting", (), None)
    try:
        raised = sandbox.call_each("inverse", [(2,), (0,), (4,)], timeout=30)
        died = sandbox.call_each("inverse", [(2,), (-1,), (4,)], timeout=30)
    finally:
        sandbox.close()

    assert raised[::2] == died[::2] == [0.5, 0.25]
    assert (raised[1].exception, died[1].how) == ("ZeroDivisionError", "died")
