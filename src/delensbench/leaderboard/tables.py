"""Boards as Markdown and CSV."""

import csv
import io
from collections.abc import Sequence

from delensbench.benchmark.columns import COLUMNS, Column, format_summary
from delensbench.leaderboard.ranking import Board
from delensbench.transfer.card import escape_markdown


def markdown_rows(lines: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def markdown_table(board: Board, split: str, columns: Sequence[Column] = COLUMNS) -> str:
    lines = [["Rank", "Method", *(column.label for column in columns), "Verification"]]
    lines.append(["---", "---", *["---:"] * len(columns), "---"])
    for row in board.rows(split):
        cells = [format_summary(row.cells[column]) for column in columns]
        lines.append([row.label, escape_markdown(row.entry.method.name), *cells, row.entry.verification])
    return markdown_rows(lines)


def markdown(boards: list[Board]) -> str:
    sections = [
        f"## {escape_markdown(board.dataset.name)}, {split}\n\nDataset `{board.dataset.identity}`, evaluator "
        f"{board.evaluator_version}. Mean ± standard error over skies.\n\n{markdown_table(board, split)}"
        for board in boards
        for split in board.splits
    ]
    return "\n".join(["# delensbench leaderboard\n", *sections])


def _as_text(text: str) -> str:
    """A spreadsheet runs a cell that starts with one of these as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def csv_table(boards: list[Board]) -> str:
    output = io.StringIO()
    writer = csv.writer(output, quoting=csv.QUOTE_NONNUMERIC)
    names = [f"{column.metric}_{column.field}{suffix}" for column in COLUMNS for suffix in ("", "_error")]
    fixed = ["dataset", "identity", "evaluator", "split", "group", "rank", "method", "verification"]
    writer.writerow([*fixed, *names, "seconds_per_sky", "threads"])
    for board in boards:
        for split in board.splits:
            for row in board.rows(split):
                card = row.entry.method
                numbers = [
                    n for cell in row.cells.values() for n in ((cell.mean, cell.error) if cell else (None, None))
                ]
                where = _as_text(board.dataset.name), board.dataset.identity, board.evaluator_version, split
                who = row.group, row.rank.strip("–"), _as_text(card.name), row.entry.verification
                writer.writerow([*where, *who, *numbers, card.seconds_per_sky, card.threads])
    return output.getvalue()
