"""Where each entry goes in the chart of score against cost. templates/charts.html draws it."""

import math
from dataclasses import dataclass
from string import ascii_uppercase

from delensbench.benchmark.columns import RANKING
from delensbench.leaderboard.axes import Axis, linear_axis, logarithmic_axis
from delensbench.leaderboard.ranking import Row

# The picture is 440 × 330. Scores that would squash the rest go in a strip above, and unknown costs in one beside.
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 425, 20, 285
_STRIP = 42
_UNKNOWN_COST = _RIGHT - 8
_WORST_TO_SCALE = 2.0
_LABEL_CLEARANCE = 15


@dataclass
class Point:
    """One entry in the chart.

    Attributes
    ----------
    label
        Letters, which the key beside the chart explains. Names are too long, and numbers would pass for ranks.
    row
        Its line of the table.
    is_best
        Whether it is one of the `best_trade_offs`.
    place, label_place
        The (x, y) of its mark and of its label, in the picture's units. None if it has no A_lens.
    error_bar
        The y of its bar's ends, or None.
    """

    label: str
    row: Row
    is_best: bool
    place: tuple[float, float] | None = None
    label_place: tuple[float, float] | None = None
    error_bar: tuple[float, float] | None = None


@dataclass
class CostChart:
    """A_lens against seconds × threads.

    Attributes
    ----------
    x, y
        The axes of cost and of A_lens.
    points
        Every row of the table, in its order.
    unknown_x, off_scale_y
        The coordinates of the strips for entries that state no time, and for scores above the axis. None if unused.
    """

    x: Axis
    y: Axis
    points: list[Point]
    unknown_x: float | None
    off_scale_y: float | None

    @property
    def frontier(self) -> list[tuple[float, float]]:
        """The (x, y) of the best trade-offs, cheapest first."""
        return sorted(point.place for point in self.points if point.is_best and point.place)


def best_trade_offs(rows: list[Row]) -> list[Row]:
    """Find the methods that are worth their cost.

    Parameters
    ----------
    rows
        A ranked table.

    Returns
    -------
    The ranked methods that remove some lensing, and that no other matches in both rank and cost while beating in one.
    """
    candidates = []
    for row in rows:
        score, cost = row.cells[RANKING[0]], row.entry.method.thread_seconds
        if row.group == "method" and score and score.mean < 1 and cost:
            candidates.append((cost, int(row.rank.removesuffix("=")), row))
    best: list[tuple[float, int, Row]] = []
    for cost, rank, row in sorted(candidates, key=lambda candidate: candidate[:2]):
        if not best or rank < best[-1][1] or (cost, rank) == best[-1][:2]:
            best.append((cost, rank, row))
    return [row for _, _, row in best]


def cost_chart(rows: list[Row]) -> CostChart | None:
    """Lay out the chart of a table.

    Parameters
    ----------
    rows
        A ranked table.

    Returns
    -------
    A chart with a mark for every row that has an A_lens. None if none has.
    """
    scored = [(row, score) for row in rows if (score := row.cells[RANKING[0]])]
    if not scored:
        return None
    costs = [row.entry.method.thread_seconds for row, _ in scored]
    means = [score.mean for _, score in scored]
    unknown_x = None if all(costs) else _UNKNOWN_COST
    off_scale_y = _TOP if max(means) > _WORST_TO_SCALE else None
    highest = max([1.0, *(mean for mean in means if mean <= _WORST_TO_SCALE)])
    x = logarithmic_axis(filter(None, costs), _LEFT, _RIGHT - _STRIP - 20 if unknown_x else _RIGHT)
    y = linear_axis(1.08 * highest, _BOTTOM, _TOP + _STRIP / 2 if off_scale_y else _TOP)

    best = {id(row) for row in best_trade_offs(rows)}
    points = [Point(_letters(index), row, id(row) in best) for index, row in enumerate(rows)]
    for point in points:
        score, cost = point.row.cells[RANKING[0]], point.row.entry.method.thread_seconds
        if score is None:
            continue
        is_to_scale = score.mean <= _WORST_TO_SCALE
        point.place = x.place(cost) if cost else _UNKNOWN_COST, y.place(score.mean) if is_to_scale else _TOP
        if is_to_scale and score.error:
            point.error_bar = y.place(max(score.mean - score.error, 0)), y.place(min(score.mean + score.error, y.high))
    _place_labels(points)
    return CostChart(x, y, points, unknown_x, off_scale_y)


def _letters(index: int) -> str:
    """A to Z, then AA, as a list in a page is lettered."""
    rounds, letter = divmod(index, len(ascii_uppercase))
    return (_letters(rounds - 1) if rounds else "") + ascii_uppercase[letter]


def _place_labels(points: list[Point]) -> None:
    """Each label takes the nearest free place, so that entries of one score and cost can be told apart."""
    taken = [point.place for point in points if point.place]
    for point in points:
        if point.place is None:
            continue
        x, y = point.place
        around = []
        for distance in (16, 30, 44, 58):
            for degrees in (-45, -90, -135, 45, 135, 90, 0, 180):
                angle = math.radians(degrees)
                around.append((round(x + distance * math.cos(angle), 1), round(y + distance * math.sin(angle), 1)))
        inside = [(x, y) for x, y in around if _LEFT + 6 < x < _RIGHT + 6 and 12 < y < _BOTTOM - 6]
        free = (place for place in inside if all(math.dist(place, other) >= _LABEL_CLEARANCE for other in taken))
        point.label_place = next(free, inside[0])
        taken.append(point.label_place)
