"""The `kubeflux` command. Modules here import what is heavy inside the command that needs it."""

import io
import sys

from kubeflux.cli.app import app
from kubeflux.cli.common import BAD_INPUT, UNREACHABLE
from kubeflux.text import printable


def main() -> None:
    """Run the command line, and turn expected failures into one message and their exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may be beyond the terminal's encoding
    try:
        app(prog_name="kubeflux")
    except* BrokenPipeError:
        sys.stdout = None  # the reader has left; Python would complain again when it flushes
    except* (ConnectionError, TimeoutError) as failures:
        _fail(failures, UNREACHABLE)
    except* (ValueError, OSError) as failures:
        _fail(failures, BAD_INPUT)


def _fail(error: BaseException, status: int) -> None:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    message = (
        f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
    )
    print("kubeflux:", "\n".join(map(printable, message.splitlines())), file=sys.stderr)
    sys.exit(status)
