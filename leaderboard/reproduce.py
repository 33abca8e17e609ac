"""Make a board's reference entries from nothing, and its site. Run again, it resumes."""

import argparse
import sys
from pathlib import Path
from typing import Any

import delensbench
from delensbench.cli import set_up_console
from delensbench.cli.tables import print_board
from delensbench.leaderboard.entries import load_card, read_entry, write_entry
from delensbench.leaderboard.ranking import newest_board
from delensbench.settings import read_toml


def make_entry(card: str, plan: dict[str, Any], board: dict[str, Any], store: Path, folder: Path) -> None:
    """Train a method if its plan says so, run it, and enter it as reproduced.

    Parameters
    ----------
    card
        The name of its card.
    plan
        Its table in the board's file: any of `method`, `settings`, `splits`, `training` and `rescale_from`.
    board
        The board's file, parsed.
    store, folder
        The dataset, and where the weights, predictions and entries go.
    """
    method, settings, runs = plan.get("method", card), plan.get("settings", {}), folder / "predictions"
    described = load_card(card)
    if "training" in plan:
        weights = folder / "weights" / card
        delensbench.generate(board["recipe"], store, "train,val", layers="alm")
        record = delensbench.train(method, store, weights, plan["training"])
        training_data = f"{described.training_data} {record.summary()}"
        described = described.model_copy(update={"training_data": training_data, "hardware": record.hardware})
        settings = settings | {"weights": str(weights)}
    earlier = runs / f"{plan['rescale_from']}.zarr" if "rescale_from" in plan else None
    predictions = runs / f"{card}.zarr"
    splits = plan.get("splits", board["splits"])
    delensbench.run(method, store, predictions, splits, settings=settings, rescale_from=earlier, replace=True)
    path = delensbench.submit(store, predictions, described, folder / "entries", replace=True)
    # `run` has just discarded whatever other code or weights had made, so every sky scored is this checkout's work.
    entry = read_entry(path)
    if entry.verification == "self-reported":  # a sealed entry stays sealed
        write_entry(entry.model_copy(update={"verification": "reproduced"}), path)


def reproduce(board: dict[str, Any], folder: Path, cards: list[str]) -> list[str]:
    """Make a board's entries and site. One method that cannot run here, such as delensalot, stops no other.

    Parameters
    ----------
    board
        The board's file, parsed.
    folder
        Where the data, predictions, entries and site go.
    cards
        The entries to make.

    Returns
    -------
    A line for each method that failed.
    """
    store, problems = folder / "data.zarr", []
    delensbench.generate(board["recipe"], store, board["splits"], layers="alm")
    for card in cards:
        try:
            make_entry(card, board["entries"][card], board, store, folder)
        except delensbench.DelensbenchError as error:
            problems.append(f"{card}: {error}")
    if len(problems) < len(cards):
        print_board(newest_board(delensbench.build_leaderboard(folder / "entries", folder / "site")))
    return problems


def main() -> None:
    """Make the board that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("board", type=Path, help="a file in leaderboard/boards")
    parser.add_argument("folder", type=Path, help="where the data, predictions, entries and site go")
    parser.add_argument("cards", nargs="*", help="the entries to make; by default, all")
    arguments = parser.parse_args()
    set_up_console()
    try:
        board = read_toml(arguments.board)
        if unknown := [card for card in arguments.cards if card not in board["entries"]]:
            parser.error(f"no entry {unknown[0]!r}: choose from {', '.join(board['entries'])}")
        problems = reproduce(board, arguments.folder.resolve(), arguments.cards or list(board["entries"]))
    except delensbench.DelensbenchError as error:
        problems = [str(error)]
    if problems:
        sys.exit("\n".join(f"Error: {problem}" for problem in problems))


if __name__ == "__main__":
    main()
