"""Boards: the entries of one dataset and evaluator version, ranked, with ties from paired differences."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from delensbench.benchmark.columns import COLUMNS, RANKING, Column
from delensbench.benchmark.evaluation import DatasetRecord
from delensbench.benchmark.scores import Summary, mean_and_error
from delensbench.leaderboard.entries import Entry

TIE_ERRORS = 2  # a difference within this many paired standard errors is a tie
_ROUNDING = 1e-5


def paired_difference(a: Entry, b: Entry, column: Column, split: str) -> tuple[float, float] | None:
    """The mean of a − b over the skies that both have, and its standard error.

    Scores rise and fall together from sky to sky, so this is far sharper than two error bars.
    """
    first, second = (
        {
            s.sky: s.value
            for s in entry.evaluation.scores
            if (s.metric, s.field, s.split) == (column.metric, column.field, split)
        }
        for entry in (a, b)
    )
    pairs = [(first[sky], second[sky]) for sky in first if sky in second]
    if not pairs:
        return None
    a_fails, b_fails = (any(map(math.isinf, values)) for values in zip(*pairs))
    if a_fails or b_fails:
        return (0.0 if a_fails and b_fails else math.inf if a_fails else -math.inf), 0.0
    mean, error = mean_and_error([x - y for x, y in pairs])
    return mean, error or 0.0


def is_tie(rival: Entry, better: Entry, column: Column, split: str) -> bool:
    """The margin is never more than the better entry's own errors allow, so a rival gains nothing by scatter."""
    difference = paired_difference(rival, better, column, split)
    own = better.evaluation.find(column.metric, column.field, split)
    if difference is None or own is None:
        return False
    gap, paired_error = difference
    return abs(gap) <= TIE_ERRORS * min(paired_error, own.error or 0.0) + _ROUNDING


@dataclass
class Row:
    entry: Entry
    cells: dict[Column, Summary | None]
    ranks: dict[Column, str] = field(default_factory=dict)  # such as "2", or "2=" for a tie
    flags: list[str] = field(default_factory=list)

    @property
    def rank(self) -> str:
        return self.ranks.get(RANKING[0], "–")

    @property
    def group(self) -> str:
        return "flagged" if self.flags else self.entry.role

    @property
    def label(self) -> str:
        """Its rank, or why it has none."""
        return self.rank if self.group == "method" else self.group


@dataclass
class Board:
    dataset: DatasetRecord
    evaluator_version: int
    entries: list[Entry]

    @property
    def key(self) -> str:
        return f"{self.dataset.identity}-v{self.evaluator_version}"

    @cached_property
    def splits(self) -> list[str]:
        scored = {row.split for entry in self.entries for row in entry.evaluation.summary}
        return [split for split in ("test", "ood") if split in scored]

    def flags(self, entry: Entry) -> list[str]:
        """Where an entry does better than is possible without the truth."""
        found = []
        for oracle in (other for other in self.entries if other.role == "oracle" and entry.role != "oracle"):
            for split in self.splits:
                for column in RANKING:
                    difference = paired_difference(entry, oracle, column, split)
                    own = oracle.evaluation.find(column.metric, column.field, split)
                    # As in a tie, an entry's own scatter cannot hide that it is ahead.
                    if difference and own and difference[0] < -min(difference[1], own.error or 0.0) - _ROUNDING:
                        found.append(
                            f"its {split} {column.label} is better than the oracle's, so truth may have leaked"
                        )
        return found

    def rows(self, split: str) -> list[Row]:
        """Ranked methods, then controls, the oracle and flagged entries, none of which has a rank."""
        rows = [
            Row(
                entry,
                {c: entry.evaluation.find(c.metric, c.field, split) for c in COLUMNS},
                flags=self.flags(entry),
            )
            for entry in self.entries
            if any(row.split == split for row in entry.evaluation.summary)
        ]
        groups = ("method", "control", "oracle", "flagged")
        rows.sort(
            key=lambda row: (
                groups.index(row.group),
                *(_order(row, c) for c in RANKING),
                row.entry.method.name,
            )
        )
        for column in RANKING:
            _rank([row for row in rows if row.group == "method" and row.cells[column]], column, split)
        return rows


def _order(row: Row, column: Column) -> tuple[bool, float]:
    summary = row.cells[column]
    return summary is None, round(summary.mean / _ROUNDING) if summary and math.isfinite(summary.mean) else math.inf


def _rank(rows: list[Row], column: Column, split: str) -> None:
    """An entry shares the rank of the best one that it cannot be told from."""
    tiers: list[list[Row]] = []
    for row in sorted(rows, key=lambda row: _order(row, column)):
        if tiers and is_tie(row.entry, tiers[-1][0].entry, column, split):
            tiers[-1].append(row)
        else:
            tiers.append([row])
    ahead = 0
    for tier in tiers:
        for row in tier:
            row.ranks[column] = f"{ahead + 1}{'=' if len(tier) > 1 else ''}"
        ahead += len(tier)


def make_boards(entries: Iterable[Entry]) -> list[Board]:
    """The fullest first."""
    boards: dict[tuple[str, int], Board] = {}
    for entry in entries:
        dataset, version = entry.evaluation.dataset, entry.evaluation.evaluator_version
        boards.setdefault((dataset.identity, version), Board(dataset, version, [])).entries.append(entry)
    return sorted(boards.values(), key=lambda board: (-len(board.entries), board.dataset.name, board.key))


def newest_board(boards: Iterable[Board]) -> Board:
    """Of one dataset's boards, that of the latest evaluator."""
    return max(boards, key=lambda board: board.evaluator_version)
