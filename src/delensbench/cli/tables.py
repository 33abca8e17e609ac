"""Tables for the terminal."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table

from delensbench.benchmark.columns import PAPER_METRICS, RANKING, SIGMA_R, format_means, format_summary
from delensbench.leaderboard.tables import printable
from delensbench.storage.location import format_size

if TYPE_CHECKING:
    from delensbench.benchmark.evaluation import Evaluation
    from delensbench.datasets.summary import StoreInfo
    from delensbench.leaderboard.comparison import Comparison
    from delensbench.leaderboard.ranking import Board


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> None:
    """Print a table, in which no cell is cut short or read as markup.

    Parameters
    ----------
    title, header, rows
        The text.
    text_columns
        How many columns, from the left, are not numbers.
    """
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, label in enumerate(header):
        table.add_column(label, justify="left" if index < text_columns else "right", no_wrap=True)
    for row in rows:
        table.add_row(*map(printable, row))
    # Wide, so that a number is never cut short; without markup, so that users' names stay text.
    console = Console(width=10_000, markup=False, emoji=False, highlight=False)
    console.print(f"\n{printable(title)}", style="bold")
    console.print(table)


def print_store(info: "StoreInfo") -> None:
    """Print a store's recipe, and what it holds of each split.

    Parameters
    ----------
    info
        From `info`.
    """
    recipe = info.recipe
    instrument = recipe.instrument
    print(f"{recipe.name} ({info.identity}) in {info.location}, format {info.format_version}")
    print(f"nside {recipe.nside}, lmax {recipe.lmax}, drawn to {recipe.lmax_drawn}, patches {recipe.nside // 4}²")
    print(f"beam {instrument.beam_fwhm}′, noise {instrument.noise_t} (T) and {instrument.noise_p} (P) μK·arcmin")
    print(info.coverage)
    print("made with " + ", ".join(f"{name} {version}" for name, version in info.libraries.items()))
    rows = [
        [
            name + (" (sealed)" if split.sealed else ""),
            f"{len(split.skies)} of {split.skies_in_recipe}",
            str(split.skies_with_maps),
            str(split.patch_sets),
            format_size(split.size),
        ]
        for name, split in info.splits.items()
    ]
    title = f"UNFINISHED: {len(info.pending)} parts are not written" if info.pending else "Complete"
    print_table(title, ["split", "skies", "with maps", "rotated skies as patches", "size"], rows)


def print_evaluation(evaluation: "Evaluation") -> None:
    """Print every mean and its error, and why any metric is undefined.

    Parameters
    ----------
    evaluation
        From `evaluate`.
    """
    dataset = evaluation.dataset
    print(f"{dataset.name} ({dataset.identity}): mean ± standard error over skies")
    if evaluation.from_phi_alone:
        print("The prediction is φ alone; the reference solver found T, E and the B template from it.")
    groups = list(dict.fromkeys((row.split, row.shift) for row in evaluation.summary))
    splits = [split for split, shift in groups if shift is None]
    columns = (*RANKING, SIGMA_R)
    rows = [
        [
            f"  {shift}" if shift else split,
            str(max(row.skies for row in evaluation.summary if (row.split, row.shift) == (split, shift))),
            *(format_summary(evaluation.find(column.metric, column.field, split, shift)) for column in columns),
        ]
        for split, shift in groups
    ]
    print_table("Delensing (lower is better)", ["split", "skies", *(column.label for column in columns)], rows)
    shown = {(column.metric, column.field) for column in (*columns, *PAPER_METRICS)}
    labels = {(column.metric, column.field): column.heading for column in PAPER_METRICS}
    for row in evaluation.summary:
        if (row.metric, row.field) not in shown:
            _, low, high = row.metric.rsplit("_", 2)
            labels[row.metric, row.field] = f"{'φ correlation' if row.field == 'phi' else 'A_lens'}, ℓ {low}–{high}"
    rows = [
        [label, *(format_summary(evaluation.find(*key, split)) for split in splits)] for key, label in labels.items()
    ]
    print_table("Other metrics", ["metric", *splits], rows)
    reasons: dict[str, dict[str, None]] = {}
    for absent in evaluation.absent:
        metrics = dict.fromkeys(a.metric for a in evaluation.absent if a.reason == absent.reason)
        reasons.setdefault(f"No {', '.join(metrics)} where {absent.reason}", {})[absent.sky] = None
    for reason, skies in reasons.items():
        print(f"{reason}: {', '.join(skies)}")


def print_board(board: "Board") -> None:
    """Print a board's ranking on the test skies, and the paper's metrics.

    Parameters
    ----------
    board
        From `build_leaderboard` or `demo`.
    """
    rows = board.rows("test")
    dataset = board.dataset
    title = f"{dataset.name} ({dataset.identity}), evaluator {board.evaluator_version}, {dataset.test_skies} test skies"
    ranked = [[row.label, row.entry.method.name, *(format_summary(row.cells[c]) for c in RANKING)] for row in rows]
    print_table(f"{title}: lensing left", ["rank", "method", *(column.label for column in RANKING)], ranked, 2)
    others = [[row.entry.method.name, *format_means(row.cells, PAPER_METRICS)] for row in rows]
    print_table("The paper's metrics", ["method", *(column.heading for column in PAPER_METRICS)], others)


def print_comparison(comparison: "Comparison") -> None:
    """Print a comparison's table and its notes.

    Parameters
    ----------
    comparison
        From `compare`.
    """
    header, *rows = comparison.lines()
    print_table(comparison.title, header, rows, len(header) - len(comparison.columns))
    print("", *comparison.notes, sep="\n")
