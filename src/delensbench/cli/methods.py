"""Commands that run and score methods."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import delensbench
from delensbench.cli import options
from delensbench.errors import InputError
from delensbench.redaction import without_credentials

app = Typer()


@app.command()
def demo(
    out: Annotated[Path, Option(metavar="DIR", help="Where to write.")] = Path("delensbench-demo"),
) -> None:
    """Generate five skies, score the quick baselines and rank them."""
    from delensbench.cli.tables import print_board

    print_board(delensbench.demo(out))
    print(f"\nThe leaderboard is {out / 'site' / 'index.html'}")


@app.command()
def run(
    method: Annotated[str, Argument(metavar="METHOD", help="A built-in name, module:function or file.py:function.")],
    store: options.StoreArgument,
    predictions: Annotated[str, Argument(metavar="PREDICTIONS", help="The store to write.")],
    splits: options.Splits = None,
    skies: options.Skies = None,
    rotations: Annotated[int | None, Option(metavar="N", help="For a patch method: average N rotations.")] = None,
    settings: options.SettingPairs = None,
    rescale: options.Rescale = False,
    rescale_from: Annotated[
        str | None, Option(metavar="PREDICTIONS", help="As --rescale, but from an earlier run of this method.")
    ] = None,
    replace: Annotated[
        bool, Option("--replace", help="Discard predictions that other code, weights or settings made.")
    ] = False,
    scheduler: options.Scheduler = None,
) -> None:
    """Run a method on the test and ood skies. Run again, it resumes."""
    chosen = options.parse_settings(settings) | ({} if rotations is None else {"rotations": rotations})
    delensbench.run(method, store, predictions, splits, skies, chosen, rescale, scheduler, rescale_from, replace)


@app.command()
def train(
    config: Annotated[str, Argument(metavar="CONFIG", help="learned, unetpp, unetpp-small, unetpp-joint or TOML.")],
    store: options.StoreArgument,
    run_dir: Annotated[Path, Argument(metavar="RUN_DIR", help="Where weights and checkpoints go.")],
    minutes: Annotated[float | None, Option(help="Stop a network after this long, resumes included.")] = None,
    settings: options.SettingPairs = None,
) -> None:
    """Train `learned`, or UNet++ on all visible GPUs. Run again, it resumes."""
    chosen = options.parse_settings(settings) | ({} if minutes is None else {"minutes": minutes})
    delensbench.train(config, store, run_dir, chosen)


@app.command()
def evaluate(
    store: options.StoreArgument,
    predictions: options.Predictions,
    splits: options.Splits = None,
    skies: options.Skies = None,
    json: Annotated[Path | None, Option(metavar="FILE", help="Also write every score here.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Let --json replace a file that is not scores.")] = False,
    check: Annotated[bool, Option("--check", help="Only list the problems. Needs no truth.")] = False,
    unit: options.Unit = None,
    ordering: options.Ordering = None,
    polarization: options.Polarization = None,
    columns: options.Columns = None,
    allow_uncorrelated: options.AllowUncorrelated = False,
    scheduler: options.Scheduler = None,
) -> None:
    """Score predictions against the truth."""
    from delensbench.benchmark.evaluation import scores_file
    from delensbench.cli.tables import print_evaluation

    if json and check:
        raise InputError("--check makes no scores for --json to write; leave one of them out")
    if json:
        scores_file(json, overwrite).require_free()
    conventions = delensbench.Conventions(unit, ordering, polarization, columns, allow_uncorrelated)
    if check:
        options.fail_on(delensbench.check_predictions(store, predictions, splits, skies, conventions, scheduler))
        print(f"{without_credentials(predictions)} is ready to be scored.")
        return
    evaluation = delensbench.evaluate(store, predictions, splits, skies, conventions, scheduler)
    print_evaluation(evaluation)
    if json:
        evaluation.write_json(json, overwrite)


@app.command()
def plot(
    kind: Annotated[str, Argument(metavar="KIND", help="spectra, layout, footprint, patches or delensed.")],
    store: options.StoreArgument,
    out: Annotated[Path, Option(metavar="FILE", help="A .png, .pdf or .svg file.")],
    predictions: Annotated[list[str] | None, Argument(metavar="[PREDICTIONS]...", help="For the last two.")] = None,
    sky: Annotated[str | None, Option(metavar="NAME", help="By default, the first test sky.")] = None,
    patch: Annotated[int | None, Option(help="By default 100, or the middle of a survey.")] = None,
    rotation: int = 0,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a file that is not an earlier plot.")] = False,
    unit: options.Unit = None,
    ordering: options.Ordering = None,
    polarization: options.Polarization = None,
    columns: options.Columns = None,
) -> None:
    """Draw a sky's spectra, the patch layout, a footprint, or a prediction's patches or spectra."""
    conventions = delensbench.Conventions(unit, ordering, polarization, columns, allow_uncorrelated=True)
    delensbench.plot(kind, store, out, predictions or [], sky, patch, rotation, conventions, overwrite)
    print(out)
