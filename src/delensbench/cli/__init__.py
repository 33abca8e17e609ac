"""The command line. Each command is a thin call of a public function, imported when it runs."""

import logging
import os
import sys

import typer

from delensbench.cli import data, leaderboard, methods
from delensbench.errors import DelensbenchError
from delensbench.log import log

app = typer.Typer(
    help="A dataset and benchmark suite for CMB delensing.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (methods, data, leaderboard):
    app.add_typer(module.app)


class _StandardError(logging.Handler):
    """Looks the stream up each time, since a progress bar swaps it to keep messages above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


def set_up_console() -> None:
    # On Windows, redirected output has an encoding with no ℓ or σ.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    log.handlers, log.propagate = [_StandardError()], False
    log.setLevel(logging.INFO)


def main(arguments: list[str] | None = None) -> None:
    set_up_console()
    try:
        app(arguments, prog_name="delensbench")
    except DelensbenchError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
    except SystemExit as stop:
        if stop.code == 130:  # Ctrl-C: do not wait for the skies in progress, which a rerun makes again
            print("Interrupted. What is finished is kept; run the command again to resume.", file=sys.stderr)
            os._exit(130)
        raise
