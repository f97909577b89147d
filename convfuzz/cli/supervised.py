"""What the dashboard starts for any work: a convfuzz command that ends when the server does.

Arguments: the server's process id, an uploaded model or "", and then those of the command.
"""

from __future__ import annotations

import os
import resource
import sys
from pathlib import Path

import onnx

from convfuzz.cli.main import main
from convfuzz.converter.errors import ModelError
from convfuzz.converter.frontend import loading
from convfuzz.converter.frontend.external_data import all_tensors
from convfuzz.sandbox.lifetime import die_with_parent
from convfuzz.sandbox.process import MEMORY


def _screen(path: Path) -> None:
    """Limit this process's memory, and make sure that the model names no other file."""
    wanted = 2 * MEMORY + 16 * path.stat().st_size
    hard = resource.getrlimit(resource.RLIMIT_AS)[1]
    if sys.platform == "linux" and (hard == resource.RLIM_INFINITY or wanted < hard):
        resource.setrlimit(resource.RLIMIT_AS, (wanted, hard))
    tensors = all_tensors(loading.parsed_model(path))
    if any(t.external_data or t.data_location == onnx.TensorProto.EXTERNAL for t in tensors):
        raise ModelError(
            f"{path} keeps tensors in other files, which an upload may not read; "
            "save it as one file, or use `convfuzz check`"
        )


if __name__ == "__main__":
    server, upload = sys.argv.pop(1), sys.argv.pop(1)
    die_with_parent()
    if os.getppid() != int(server):
        sys.exit("error: the server has ended")
    if upload:
        try:
            _screen(Path(upload))
        except ModelError as error:
            sys.exit(f"error: {' '.join(str(error).split())}")
    main()
