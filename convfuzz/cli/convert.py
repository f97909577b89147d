from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def convert(
    model: Annotated[Path, Argument(help="An ONNX file.")],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write.")],
) -> None:
    """Convert a model for Paddle Inference, and write a run.py that shows how to run it."""
    import logging
    import shlex
    import warnings

    from convfuzz.converter.errors import ModelError, UnsupportedError
    from convfuzz.converter.frontend.loading import load_model
    from convfuzz.errors import UsageError

    try:
        proto = load_model(model)
        warnings.filterwarnings("ignore", "No ccache found")
        logging.getLogger("onnx_ir").setLevel(logging.ERROR)  # Our own error names the cause.
        from convfuzz.converter.export import export

        export(proto, output)
    except (ModelError, UnsupportedError) as error:
        raise UsageError(str(error)) from error
    except OSError as error:
        raise UsageError(f"cannot write to {output}: {error.strerror}") from error
    print(f"Wrote {output}. Try it with: python {shlex.quote(str(output / 'run.py'))}")
