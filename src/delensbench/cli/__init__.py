"""The command line. Each command is a thin call of a public function, imported when it runs."""

import logging
import os
import sys
from typing import NoReturn

import typer

from delensbench.cli import compare, data, delens, leaderboard, methods
from delensbench.errors import DelensbenchError
from delensbench.log import log
from delensbench.redaction import without_credentials
from delensbench.storage.interrupts import exits_on_interrupt

# Under a limit on address space, these fail before any array does.
_SIGNS_OF_NO_MEMORY = ("can't start new thread", "failed to map segment", "Resource temporarily unavailable")

app = typer.Typer(
    help="A dataset and benchmark suite for CMB delensing.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (delens, methods, compare, data, leaderboard):
    app.add_typer(module.app)


class _StandardError(logging.Handler):
    """Looks the stream up each time, since a progress bar swaps it to keep messages above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        print(without_credentials(record.getMessage()), file=sys.stderr)


def set_up_console() -> None:
    """Send progress to standard error, and let standard output take any character."""
    # On Windows, redirected output has an encoding with no ℓ or σ.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    log.handlers, log.propagate = [_StandardError()], False
    log.setLevel(logging.INFO)


def _fail(message: object) -> NoReturn:
    print(f"Error: {without_credentials(message)}", file=sys.stderr)
    sys.exit(1)


def main(arguments: list[str] | None = None) -> None:
    """Run a command, and exit. A mistake gets one message and the status 1.

    Parameters
    ----------
    arguments
        The words after `delensbench`. By default, the program's own.
    """
    set_up_console()
    outer = exits_on_interrupt.set(True)
    try:
        app(arguments, prog_name="delensbench")
    except (DelensbenchError, OSError) as error:  # the system's own message names the file and the cause
        _fail(error)
    except (MemoryError, RuntimeError, ImportError) as error:
        if not (isinstance(error, MemoryError) or any(sign in str(error) for sign in _SIGNS_OF_NO_MEMORY)):
            raise
        cause = str(error).strip().rpartition("\n")[2] or "an allocation failed"
        _fail(
            f"out of memory ({cause}). What is finished is kept; "
            "allow more (see `ulimit -v`), or run fewer tasks with OMP_NUM_THREADS=1"
        )
    except SystemExit as stop:
        if stop.code == 130:  # Ctrl-C: do not wait for the skies in progress, which a rerun makes again
            print("Interrupted. What is finished is kept; run the command again to resume.", file=sys.stderr)
            os._exit(130)
        raise
    finally:
        exits_on_interrupt.reset(outer)
