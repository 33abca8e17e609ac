"""The command that puts several results in one table."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import delensbench
from delensbench.cli import options

app = Typer()


@app.command()
def compare(
    store: options.StoreArgument,
    predictions: Annotated[
        list[str], Argument(metavar="PREDICTIONS", help="Stores written by `run`, or folders of files.")
    ],
    out: Annotated[Path | None, Option(metavar="FILE", help="Also write the table, as .csv, .md or .tex.")] = None,
    entries: Annotated[
        Path | None, Option(metavar="DIR", help="Add this dataset's entries, as from leaderboard/entries.")
    ] = None,
    names: Annotated[
        list[str] | None, Option("--name", metavar="TEXT", help="A row's name: one for each of PREDICTIONS.")
    ] = None,
    split: Annotated[str | None, Option(metavar="NAME", help="test (the default), ood, val or train.")] = None,
    shift: Annotated[str | None, Option(metavar="NAME", help="Only the ood skies of this shift.")] = None,
    skies: options.Skies = None,
    metrics: Annotated[str | None, Option(metavar="NAMES", help="Some of delensing (the default),phi,maps.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Let --out replace a file that is not a table.")] = False,
    unit: options.Unit = None,
    ordering: options.Ordering = None,
    polarization: options.Polarization = None,
    columns: options.Columns = None,
    allow_uncorrelated: options.AllowUncorrelated = False,
    scheduler: options.Scheduler = None,
) -> None:
    """Rank several results in one table, with errors and ties."""
    from delensbench.cli.tables import print_comparison

    conventions = delensbench.Conventions(unit, ordering, polarization, columns, allow_uncorrelated)
    print_comparison(
        delensbench.compare(
            store, predictions, out, entries, names, split, shift, skies, metrics, conventions, overwrite, scheduler
        )
    )
    if out:
        print(f"\nThe table is {out}")
