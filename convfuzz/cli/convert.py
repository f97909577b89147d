import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def convert(
    model: Annotated[Path, Argument(help="An ONNX file.")],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write.")],
    source: Annotated[
        bool, Option("--source", help="Write Python code to read, edit and train instead.")
    ] = False,
    dim: Annotated[
        list[str] | None, Option(metavar="NAME=N", help="Fix the size of a symbolic dimension.")
    ] = None,
) -> None:
    """Convert a model for Paddle Inference, and write a run.py that shows how to run it."""
    import logging
    import shlex
    import warnings

    import convfuzz
    from convfuzz.campaign.options.arguments import assignments
    from convfuzz.converter.errors import ModelError, UnsupportedError
    from convfuzz.converter.frontend.loading import load_model
    from convfuzz.converter.frontend.passes.fix_sizes import fix_sizes
    from convfuzz.errors import UsageError

    sizes = assignments(dim or [], "--dim", "batch=2")
    for name, size in sizes.items():
        if not (size.isascii() and size.isdigit() and len(size) < 19):
            raise UsageError(f"--dim {name} must be a whole number, not {size!r}")
    try:
        proto = load_model(model)
        fix_sizes(proto, {name: int(size) for name, size in sizes.items()})
        warnings.filterwarnings("ignore", "No ccache found")
        logging.getLogger("onnx_ir").setLevel(logging.ERROR)  # Our own error names the cause.
        (convfuzz.write_source if source else convfuzz.export)(proto, output)
    except (ModelError, UnsupportedError) as error:
        raise UsageError(str(error)) from error
    except OSError as error:
        raise UsageError(f"cannot write to {output}: {error.strerror}") from error
    if source:
        print(f"Wrote {output / 'model.py'}. Import the folder as a package, and call its load().")
    else:
        print(f"Wrote {output}. Try it with: python {shlex.quote(str(output / 'run.py'))}")
        _warn_if_too_long(output)


def _warn_if_too_long(folder: Path) -> None:
    from convfuzz.converter.inference import LONGEST_PROGRAM, op_count

    if (count := op_count(folder)) > LONGEST_PROGRAM:
        print(
            f"The program has {count:,} ops. Past {LONGEST_PROGRAM:,}, Paddle Inference may need "
            "minutes and many GB to load it. Fixing symbolic sizes with --dim NAME=N shortens it.",
            file=sys.stderr,
        )
