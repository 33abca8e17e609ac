"""Commands that make, check and show leaderboard entries."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import delensbench
from delensbench.cli import options
from delensbench.errors import InputError

app = Typer()
board = Typer(help="Check entries, and build the site.", no_args_is_help=True)
app.add_typer(board, name="leaderboard")

Entries = Annotated[Path, Option(metavar="DIR", help="The folder of entries.")]
_ENTRIES = Path("leaderboard/entries")


@app.command()
def submit(
    store: options.StoreArgument,
    predictions: options.Predictions,
    card: Annotated[str, Argument(metavar="CARD", help="The method's card, a TOML file; or a built-in method.")],
    entries: Entries = _ENTRIES,
    replace: Annotated[bool, Option("--replace", help="Replace this method's entry.")] = False,
    unit: options.Unit = None,
    ordering: options.Ordering = None,
    polarization: options.Polarization = None,
    columns: options.Columns = None,
    allow_uncorrelated: options.AllowUncorrelated = False,
    scheduler: options.Scheduler = None,
) -> None:
    """Score predictions and write their leaderboard entry."""
    conventions = delensbench.Conventions(unit, ordering, polarization, columns, allow_uncorrelated)
    print(delensbench.submit(store, predictions, card, entries, conventions, replace, scheduler))


@board.command()
def check(
    entries: Entries = _ENTRIES,
    submitted: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="An outsider's entry, which may claim no verification."),
    ] = None,
    rescore: Annotated[
        tuple[Path, str, str] | None,
        Option(metavar="ENTRY STORE PREDICTIONS", help="Also score one entry again."),
    ] = None,
    record: Annotated[
        str | None, Option(metavar="re-scored|reproduced", help="If its scores agree, mark the entry so.")
    ] = None,
    unit: options.Unit = None,
    ordering: options.Ordering = None,
    polarization: options.Polarization = None,
    columns: options.Columns = None,
    allow_uncorrelated: options.AllowUncorrelated = False,
) -> None:
    """Validate entries, recompute their summaries and flag any that beat the oracle."""
    if record and not rescore:
        raise InputError("--record needs --rescore")
    options.fail_on(delensbench.check_leaderboard(entries, submitted or ()))
    if rescore:
        conventions = delensbench.Conventions(unit, ordering, polarization, columns, allow_uncorrelated)
        options.fail_on(delensbench.rescore_entry(*rescore, record, conventions))
        print(f"{rescore[0]} agrees with its predictions.")
    print(f"The entries in {entries} pass.")


@board.command()
def build(
    entries: Entries = _ENTRIES,
    out: Annotated[Path, Option(metavar="DIR", help="Where the site goes.")] = Path("site"),
    reveal_sealed: Annotated[
        bool, Option("--reveal-sealed", help="Show sealed entries, with their skies' scores and the truth's spectra.")
    ] = False,
    repository_url: Annotated[
        str | None, Option(metavar="URL", help="Link to the repository that takes entries.")
    ] = None,
    manual_url: Annotated[
        str | None, Option(metavar="URL", help="Link to the manual: an address, or a folder of the site as manual/.")
    ] = None,
) -> None:
    """Write the static site, with Markdown and CSV tables."""
    from delensbench.cli.tables import print_board

    for one in delensbench.build_leaderboard(entries, out, reveal_sealed, repository_url, manual_url):
        print_board(one)
    print(f"\nThe leaderboard is {out / 'index.html'}")
