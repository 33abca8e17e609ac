"""Boards: the entries of one dataset and evaluator version, ranked, with ties from paired differences."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from delensbench.benchmark.columns import COLUMNS, PHI_BANDS, RANKING, Column
from delensbench.benchmark.evaluation import DatasetRecord
from delensbench.benchmark.scores import Summary
from delensbench.leaderboard.entries import Entry
from delensbench.leaderboard.pairs import ROUNDING, paired_difference
from delensbench.leaderboard.shipped import DATASET_ORDER, recipes_by_identity

_GROUPS = ("method", "control", "oracle", "flagged")


class Skies(NamedTuple):
    """The skies that a table is of.

    Attributes
    ----------
    split
        Such as "test" or "ood".
    shift
        One shift of the ood split. None pools them.
    """

    split: str
    shift: str | None = None

    def __str__(self) -> str:
        return f"{self.split}: {self.shift}" if self.shift else self.split


@dataclass
class Row:
    """One entry in one table.

    Attributes
    ----------
    entry
        The entry.
    cells
        Its mean and error in each column. None where it has no score.
    ranks
        Its rank in the columns that rank, such as "2", or "2=" for a tie.
    flags
        Where it does better than is possible without the truth.
    """

    entry: Entry
    cells: dict[Column, Summary | None]
    ranks: dict[Column, str] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)

    @property
    def rank(self) -> str:
        """Its rank in A_lens, or a dash."""
        return self.ranks.get(RANKING[0], "–")

    @property
    def group(self) -> str:
        """One of "method", "control", "oracle" and "flagged". Only the first is ranked."""
        return "flagged" if self.flags else self.entry.role

    @property
    def label(self) -> str:
        """Its rank, or why it has none."""
        return self.rank if self.group == "method" else self.group


class _Scores:
    """An entry's scores, arranged for look-up."""

    def __init__(self, entry: Entry) -> None:
        evaluation = entry.evaluation
        self.summaries: dict[Skies, dict[tuple[str, str], Summary]] = {}
        for row in evaluation.summary:
            self.summaries.setdefault(Skies(row.split, row.shift), {})[row.metric, row.field] = row
        ranked = {(column.metric, column.field): column for column in RANKING}
        self._by_sky: dict[tuple[Skies, Column], dict[str, float]] = {}
        for score in evaluation.scores:
            if column := ranked.get((score.metric, score.field)):
                for shift in {None, evaluation.shifts.get(score.sky)}:
                    self._by_sky.setdefault((Skies(score.split, shift), column), {})[score.sky] = score.value

    def by_sky(self, skies: Skies, column: Column) -> dict[str, float]:
        return self._by_sky.get((skies, column), {})


@dataclass
class Board:
    """The entries that can be ranked together.

    Attributes
    ----------
    dataset
        Its name, identity and size.
    evaluator_version
        The evaluator that scored them.
    entries
        In no order; `rows` ranks them.
    """

    dataset: DatasetRecord
    evaluator_version: int
    entries: list[Entry]
    _indexed: dict[int, tuple[Entry, _Scores]] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def key(self) -> str:
        """Text that no other board has: the dataset's identity and the evaluator's version."""
        return f"{self.dataset.identity}-v{self.evaluator_version}"

    @cached_property
    def views(self) -> list[Skies]:
        """Each split that an entry has scored, with its shifts after it."""
        scored = dict.fromkeys(skies for entry in self.entries for skies in self._scores(entry).summaries)
        return sorted(scored, key=lambda skies: (skies.split != "test", skies.split, skies.shift is not None))

    @property
    def splits(self) -> list[str]:
        """The splits that an entry has scored, "test" first."""
        return [skies.split for skies in self.views if skies.shift is None]

    def flags(self, entry: Entry) -> list[str]:
        """Find where an entry does better than is possible without the truth.

        Parameters
        ----------
        entry
            One of this dataset and evaluator.

        Returns
        -------
        A sentence for each split and column in which it beats an oracle.
        """
        found = []
        for oracle in (other for other in self.entries if other.role == "oracle" and entry.role != "oracle"):
            for split in self.splits:
                for column in RANKING:
                    scores = (self._scores(one).by_sky(Skies(split), column) for one in (entry, oracle))
                    if (difference := paired_difference(*scores)) and difference.is_ahead:
                        found.append(
                            f"its {split} {column.label} is better than the oracle's, so truth may have leaked"
                        )
        return found

    def rows(self, split: str = "test", shift: str | None = None) -> list[Row]:
        """Rank the entries that have scores of some skies.

        Parameters
        ----------
        split
            "test" or "ood".
        shift
            One ood shift, such as "more-noise". By default they are pooled.

        Returns
        -------
        Ranked methods, then controls, the oracle and flagged entries, none of which has a rank.
        """
        skies, rows = Skies(split, shift), []
        for entry in self.entries:
            if summaries := self._scores(entry).summaries.get(skies):
                cells = {column: summaries.get((column.metric, column.field)) for column in (*COLUMNS, *PHI_BANDS)}
                rows.append(Row(entry, cells, flags=self.flags(entry)))
        rows.sort(key=lambda row: (_GROUPS.index(row.group), *(_order(row, c) for c in RANKING), row.entry.method.name))
        for column in RANKING:
            self._rank([row for row in rows if row.group == "method" and row.cells[column]], column, skies)
        return rows

    def _scores(self, entry: Entry) -> _Scores:
        # The entry is kept too, or another could be given its id.
        if id(entry) not in self._indexed:
            self._indexed[id(entry)] = entry, _Scores(entry)
        return self._indexed[id(entry)][1]

    def _rank(self, rows: list[Row], column: Column, skies: Skies) -> None:
        """An entry shares the rank of the best one that it cannot be told from."""
        tiers: list[list[Row]] = []
        leader: dict[str, float] = {}
        for row in sorted(rows, key=lambda row: _order(row, column)):
            scores = self._scores(row.entry).by_sky(skies, column)
            if (difference := paired_difference(scores, leader)) and difference.is_tie:
                tiers[-1].append(row)
            else:
                tiers.append([row])
                leader = scores
        ahead = 0
        for tier in tiers:
            for row in tier:
                row.ranks[column] = f"{ahead + 1}{'=' if len(tier) > 1 else ''}"
            ahead += len(tier)


def _order(row: Row, column: Column) -> tuple[bool, float]:
    summary = row.cells[column]
    return summary is None, round(summary.mean / ROUNDING) if summary and math.isfinite(summary.mean) else math.inf


def make_boards(entries: Iterable[Entry]) -> list[Board]:
    """Sort entries into boards.

    Parameters
    ----------
    entries
        Of any datasets and evaluators.

    Returns
    -------
    The boards of lite, survey-lite, paper and survey-deep, then the others by name. A dataset's earliest evaluator
    comes first.
    """
    shipped = recipes_by_identity()
    names = {identity: recipe.name for identity, recipe in shipped.items()}
    boards: dict[tuple[str, int], Board] = {}
    for entry in entries:
        dataset, version = entry.evaluation.dataset, entry.evaluation.evaluator_version
        # A copy of a dataset may have been given another name.
        dataset = dataset.model_copy(update={"name": names.setdefault(dataset.identity, dataset.name)})
        boards.setdefault((dataset.identity, version), Board(dataset, version, [])).entries.append(entry)

    def place(board: Board) -> tuple:
        name, identity = board.dataset.name, board.dataset.identity
        position = DATASET_ORDER.index(name) if name in DATASET_ORDER else len(DATASET_ORDER)
        return position, name.casefold(), identity not in shipped, identity, board.evaluator_version

    return sorted(boards.values(), key=place)


def newest_board(boards: Iterable[Board]) -> Board:
    """Choose among one dataset's boards.

    Parameters
    ----------
    boards
        At least one.

    Returns
    -------
    That of the latest evaluator.
    """
    return max(boards, key=lambda board: board.evaluator_version)
