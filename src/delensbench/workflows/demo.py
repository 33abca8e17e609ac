"""`demo`: the whole benchmark on five skies."""

from pathlib import Path

from delensbench.datasets.generation import generate
from delensbench.leaderboard.ranking import Board, newest_board
from delensbench.leaderboard.site import build_leaderboard
from delensbench.leaderboard.submitting import submit
from delensbench.workflows.run import run

METHODS = ("identity", "wiener", "prior-draw", "qe")


def demo(out: str | Path = "delensbench-demo") -> Board:
    """Generate the `demo` dataset in a folder, run and score the quick baselines, and build their site.

    Parameters
    ----------
    out
        The folder for the store, the predictions, the entries and the site.

    Returns
    -------
    The baselines' board.
    """
    folder = Path(out)
    store = folder / "demo.zarr"
    generate("demo", store)
    for method in METHODS:
        predictions = folder / "predictions" / f"{method}.zarr"
        run(method, store, predictions, replace=True)
        submit(store, predictions, method, folder / "entries", replace=True)
    return newest_board(build_leaderboard(folder / "entries", folder / "site"))
