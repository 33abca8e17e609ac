"""Boards as Markdown and CSV."""

import csv
import io
from collections.abc import Iterable, Sequence

from delensbench.benchmark.columns import COLUMNS, PHI_BANDS, RANKING, Column, format_summary
from delensbench.leaderboard.ranking import Board, Row, Skies
from delensbench.transfer.card import escape_markdown

CSV_LABELS = ("dataset", "identity", "evaluator", "split", "group", "rank", "method", "verification")


def printable(text: str) -> str:
    """Make a name safe to show on one line.

    Parameters
    ----------
    text
        Any text, such as a file's name.

    Returns
    -------
    The text, with "?" for each character that would break the line or steer a terminal.
    """
    joiners = "\u200c\u200d"  # Persian, Indic scripts and emoji need them
    return "".join(c if c.isprintable() or c in joiners else " " if c.isspace() else "?" for c in text)


def score_cell(row: Row, column: Column) -> str:
    """Write a score with its rank.

    Parameters
    ----------
    row, column
        The cell's place.

    Returns
    -------
    Text such as "(1=) 0.215 ± 0.007". There is no rank where the column has none, or it is the row's own.
    """
    score = format_summary(row.cells[column])
    return f"({row.ranks[column]}) {score}" if column in row.ranks and column != RANKING[0] else score


def markdown_rows(lines: list[list[str]]) -> str:
    """Join cells into a Markdown table.

    Parameters
    ----------
    lines
        The header, the rule and the rows, already escaped.

    Returns
    -------
    The table, with a final newline.
    """
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def markdown_table(board: Board, split: str, columns: Sequence[Column] = COLUMNS) -> str:
    """Write one split of a board as Markdown.

    Parameters
    ----------
    board, split
        What to rank.
    columns
        The scores to show.

    Returns
    -------
    A table of each entry's rank, name, scores and verification.
    """
    lines = [["Rank", "Method", *(column.heading for column in columns), "Verification"]]
    lines.append(["---", "---", *["---:"] * len(columns), "---"])
    for row in board.rows(split):
        cells = [format_summary(row.cells[column]) for column in columns]
        lines.append([row.label, escape_markdown(row.entry.method.name), *cells, row.entry.verification])
    return markdown_rows(lines)


def markdown(boards: list[Board]) -> str:
    """Write the site's leaderboard.md.

    Parameters
    ----------
    boards
        In the order to show.

    Returns
    -------
    A page with a table for each board and split.
    """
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


def _csv_names(columns: Iterable[Column]) -> list[str]:
    return [column.key + suffix for column in columns for suffix in ("", "_error")]


def _csv_numbers(row: Row, columns: Iterable[Column]) -> list[float | None]:
    numbers: list[float | None] = []
    for cell in (row.cells[column] for column in columns):
        numbers += (cell.mean, cell.error) if cell else (None, None)
    return numbers


def csv_table(tables: Iterable[tuple[Board, Skies]]) -> bytes:
    """Write every score, unrounded, as CSV.

    Parameters
    ----------
    tables
        Each board, and the skies to rank it on.

    Returns
    -------
    UTF-8 with a byte order mark, without which Excel garbles accents. There is a line for each entry of each table.
    """
    output = io.StringIO()
    writer = csv.writer(output, quoting=csv.QUOTE_NONNUMERIC)
    rank_names = [f"{column.key}_rank" for column in RANKING[1:]]
    writer.writerow(
        [*CSV_LABELS, *_csv_names(COLUMNS), "seconds_per_sky", "threads", *_csv_names(PHI_BANDS), *rank_names, "shift"]
    )
    for board, skies in tables:
        where = _as_text(board.dataset.name), board.dataset.identity, board.evaluator_version, skies.split
        for row in board.rows(*skies):
            card = row.entry.method
            who = row.group, row.rank.strip("–"), _as_text(card.name), row.entry.verification
            numbers = *_csv_numbers(row, COLUMNS), card.seconds_per_sky, card.threads, *_csv_numbers(row, PHI_BANDS)
            ranks = [row.ranks.get(column) for column in RANKING[1:]]
            writer.writerow([*where, *who, *numbers, *ranks, skies.shift])
    return output.getvalue().encode("utf-8-sig")
