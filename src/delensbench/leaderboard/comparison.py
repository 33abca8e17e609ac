"""Several results in one table, and that table as Markdown, LaTeX or CSV."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from delensbench.benchmark.columns import Column
from delensbench.errors import InputError
from delensbench.leaderboard.entries import Entry
from delensbench.leaderboard.latex import escape_latex, latex_heading, latex_score
from delensbench.leaderboard.pairs import TIE_ERRORS
from delensbench.leaderboard.ranking import Board, Row, Skies
from delensbench.leaderboard.tables import CSV_LABELS, csv_table, markdown_rows, printable, score_cell
from delensbench.storage.outputs import OutputFile
from delensbench.transfer.card import escape_markdown

_COMMENTS = {".md": "<!-- {} -->\n", ".markdown": "<!-- {} -->\n", ".tex": "% {}\n"}
_CSV_START = ",".join(f'"{label}"' for label in CSV_LABELS).encode("utf-8-sig")


class LocalResult(Entry):
    """Predictions that were scored for a comparison. They rank as an entry does, and are never saved as one."""

    verification: Literal["local"]  # type: ignore[assignment]


@dataclass
class Comparison:
    """What `compare` returns.

    Attributes
    ----------
    board
        The results and any entries, all scored on the same skies.
    skies
        Their split, and any shift.
    columns
        The scores to show.
    """

    board: Board
    skies: Skies
    columns: list[Column]

    @cached_property
    def rows(self) -> list[Row]:
        """Best first. Each has a `label` such as "1=", and an `entry` with its `method.name` and `evaluation`."""
        return self.board.rows(*self.skies)

    @property
    def title(self) -> str:
        """One line that names the dataset, the evaluator and the skies."""
        dataset, count = self.board.dataset, self._sky_count
        skies = f"{count} {self.skies.split} {'sky' if count == 1 else 'skies'}"
        shift = f" with the shift {self.skies.shift}" if self.skies.shift else ""
        return (
            f"{printable(dataset.name)} ({dataset.identity}), evaluator {self.board.evaluator_version}, {skies}{shift}"
        )

    @property
    def notes(self) -> list[str]:
        """Sentences that say how to read the table."""
        notes = [
            f"Mean ± standard error over skies. = marks a tie: a sky-by-sky difference within {TIE_ERRORS} errors."
        ]
        if self._sky_count == 1:
            notes = ["One sky gives no errors, so these ranks may be chance."]
        notes.append("The rank is by the lensing left in B; those in T and E are in brackets. – is not predicted.")
        if any(column.field == "phi" for column in self.columns):
            notes.append("ρ is the correlation with the true φ, in a band of multipoles.")
        for row in self.rows:
            name = row.entry.method.name
            if row.entry.evaluation.from_phi_alone:
                notes.append(f"The reference solver completed {name}, which predicts φ alone.")
            notes += [f"No rank is given to {name}: {flag}." for flag in row.flags[:1]]
        reasons = dict.fromkeys(absent.reason for row in self.rows for absent in row.entry.evaluation.absent)
        return notes + [f"Some metrics are undefined, and left out, where {printable(reason)}." for reason in reasons]

    @property
    def _sky_count(self) -> int:
        return len(self.board.entries[0].evaluation.checksums)

    def lines(self) -> list[list[str]]:
        """Write the table's cells as plain text.

        Returns
        -------
        The header, then each row: its rank, its name, its source if entries are among them, and its scores.
        """
        labels = 2 if all(isinstance(entry, LocalResult) for entry in self.board.entries) else 3
        lines = [["Rank", "Method", "Source"][:labels] + [column.heading for column in self.columns]]
        for row in self.rows:
            who = [row.label, row.entry.method.name, row.entry.verification]
            lines.append(who[:labels] + [score_cell(row, column) for column in self.columns])
        return lines

    def markdown(self) -> str:
        """Write the comparison as Markdown.

        Returns
        -------
        The title, the table and the notes.
        """
        header, *rows = self.lines()
        rule = ["---"] * (len(header) - len(self.columns)) + ["---:"] * len(self.columns)
        rows = [[rank, escape_markdown(name), *rest] for rank, name, *rest in rows]
        caption = escape_markdown(" ".join([f"Dataset {self.title}.", *self.notes]))
        return f"{markdown_rows([header, rule, *rows])}\n{caption}\n"

    def latex(self) -> str:
        """Write the comparison as LaTeX that needs no package.

        Returns
        -------
        A `tabular` to put in a table of your own, with the title and the notes in comments.
        """
        header, *rows = self.lines()
        labels = len(header) - len(self.columns)
        lines = [[*header[:labels], *map(latex_heading, self.columns)]]
        lines += [[*map(escape_latex, row[:labels]), *map(latex_score, row[labels:])] for row in rows]
        head, *body = (" & ".join(line) + r" \\" for line in lines)
        comments = [f"% {printable(note)}" for note in (self.title, *self.notes)]
        begin = r"\begin{tabular}{" + "l" * labels + "r" * len(self.columns) + "}"
        return "\n".join([*comments, begin, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", ""])

    def write(self, path: str | Path, overwrite: bool = False) -> None:
        """Save the table.

        Parameters
        ----------
        path
            A new file or an earlier table, which ends in .csv, .md or .tex. CSV has every score, unrounded.
        overwrite
            Replace any other file too, such as a table that has been edited since.
        """
        output, suffix = table_file(path, overwrite), Path(path).suffix.lower()
        if suffix == ".csv":
            output.write(csv_table([(self.board, self.skies)]))
        else:
            body = (self.latex() if suffix == ".tex" else "\n" + self.markdown()).encode()
            output.write(_mark(body, suffix) + body)


def _mark(body: bytes, suffix: str) -> bytes:
    """A first line that fits only the table as written, so that one finished by hand is not replaced."""
    return _COMMENTS[suffix].format(f"delensbench compare {hashlib.sha256(body).hexdigest()[:12]}").encode()


def table_file(path: str | Path, overwrite: bool) -> OutputFile:
    """Check the name of the file that `Comparison.write` writes.

    Parameters
    ----------
    path, overwrite
        As for `Comparison.write`.

    Returns
    -------
    The file, which can be asked whether it is free before any work is done.
    """
    suffix = Path(path).suffix.lower()
    if suffix not in (".csv", *_COMMENTS):
        raise InputError(f"{path}: end the name with .csv, .md or .tex, which sets the format")

    def is_earlier_table(content: bytes) -> bool:
        if suffix == ".csv":
            return content.startswith(_CSV_START)
        first_line, newline, body = content.partition(b"\n")
        return first_line + newline == _mark(body, suffix)

    return OutputFile(path, is_earlier_table, overwrite)
