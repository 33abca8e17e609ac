import math
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from delensbench import power_spectrum
from delensbench.benchmark.metrics import bin_spectrum
from delensbench.leaderboard.cost_chart import best_trade_offs, cost_chart
from delensbench.leaderboard.entries import read_entry
from delensbench.leaderboard.ranking import make_boards
from delensbench.leaderboard.shipped import shipped_lensed_curves
from delensbench.leaderboard.spectrum_chart import spectrum_charts


def rows_of(entries):
    return make_boards(entries)[0].rows("test")


@given(st.lists(st.tuples(st.floats(0, 3) | st.just(math.inf), st.none() | st.floats(1e-9, 1e9)), min_size=1))
def test_every_method_is_inside_the_chart(made_up, results):
    chart = cost_chart(rows_of(made_up(str(index), *result) for index, result in enumerate(results)))
    assert len({point.label for point in chart.points}) == len(results)
    for point in chart.points:
        assert all(0 < x < 440 and 0 < y < 330 for x, y in (point.place, point.label_place))
    heights = [point.place[1] for point in chart.points]
    assert heights == sorted(heights, reverse=True)


def test_marks_lie_at_their_ticks_and_labels_of_one_place_stay_apart(made_up):
    chart = cost_chart(rows_of([made_up("far", 1.4, 1000), *(made_up(name, 0.6, 10) for name in "abcdef")]))
    x, y = ({label: place for place, label in axis.ticks} for axis in (chart.x, chart.y))
    assert chart.points[0].place[0] == x["10"] and chart.points[-1].place[0] == x["1000"]
    assert chart.points[0].place[1] == pytest.approx(0.4 * y["0"] + 0.6 * y["1"], abs=0.1)
    assert all(math.dist(a.label_place, b.label_place) >= 15 for a, b in combinations(chart.points, 2))


def test_the_best_trade_offs(made_up):
    results = {
        "adds lensing": (1.3, 0.1),
        "quick": (0.7, 1),
        "beaten": (0.8, 2),
        "good": (lambda sky: 0.5 if sky.endswith("0") else 0.52, 10),
        "tied and slower": (lambda sky: 0.52 if sky.endswith("0") else 0.499, 20),
        "untimed": (0.2, None),
        "oracle": (0.1, 0.5, "oracle"),
    }
    rows = rows_of(made_up(name, *result) for name, result in results.items())
    assert [row.entry.method.name for row in best_trade_offs(rows)] == ["quick", "good"]


def test_an_entrys_lensed_curve_is_that_of_its_skies(shared_entries, store):
    entry = read_entry(next(shared_entries.glob("*--wiener.json")))
    spectra = entry.evaluation.spectra
    measured = np.mean([power_spectrum(store.alm(sky, "lensed_alm")) for sky in store.skies("test")], axis=0)
    for field, spectrum in zip("TE", measured):
        assert np.mean(spectra.values[field]["lensed"][-10:] / bin_spectrum(spectrum)[-10:]) == pytest.approx(1, 0.03)
    assert spectra.values["B"]["lensed"][-1] > 1.1 * spectra.values["B"]["truth"][-1]
    assert [len(chart.paths) for chart in spectrum_charts(entry)] == [4, 4, 4]


def test_an_entry_without_lensed_curves_gets_those_of_its_shipped_dataset():
    entry = read_entry(Path(__file__).parents[1] / "storage/released/lite-99ae6e77--qe.json")
    values = entry.evaluation.spectra.values
    assert "lensed" not in values["T"]
    assert all("lensed" in chart.paths for chart in spectrum_charts(entry))
    lensed = shipped_lensed_curves(entry.evaluation.dataset.identity)
    assert lensed["T"][15:] == pytest.approx(values["T"]["truth"][15:], rel=0.06)
    assert lensed["B"][-1] > 1000 * values["B"]["truth"][-1]
