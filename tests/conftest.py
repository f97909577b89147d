import os
import tempfile

import pytest

os.environ.setdefault(
    "HYPOTHESIS_STORAGE_DIRECTORY", tempfile.gettempdir() + "/convfuzz-hypothesis"
)
os.environ["ONEDNN_PRIMITIVE_CACHE_CAPACITY"] = "0"  # As in the sandbox.

from convfuzz.targets.target import Mode, Target
from convfuzz.verdicts.judge import Judge


@pytest.fixture(scope="session")
def judges():
    """A judge of the builtin converter for each mode."""
    with Judge(Target(mode=Mode.EAGER)) as eager, Judge(Target(mode=Mode.EXPORT)) as export:
        yield {"eager": eager, "export": export}
