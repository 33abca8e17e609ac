import json
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CARD

import delensbench
from delensbench import InputError
from delensbench.benchmark.columns import RANKING
from delensbench.benchmark.scores import summarize
from delensbench.leaderboard.checks import load_entries
from delensbench.leaderboard.entries import Entry, entry_slug, load_card, read_entry, write_entry
from delensbench.leaderboard.ranking import make_boards

ROOT = Path(__file__).parents[2]


def edit(path, change):
    data = json.loads(path.read_text())
    change(data)
    path.write_text(json.dumps(data))


def test_an_entry_records_the_run(entries):
    (path,) = entries.glob("*--wiener.json")
    entry = read_entry(path)
    assert (entry.role, entry.verification, len(entry.evaluation.checksums)) == ("control", "self-reported", 4)
    assert entry.method.seconds_per_sky > 0 and entry.method.hardware
    assert delensbench.check_leaderboard(entries) == []


def test_the_committed_schema_and_entries_are_sound():
    assert json.loads((ROOT / "leaderboard/schema.json").read_text()) == Entry.model_json_schema()
    assert delensbench.check_leaderboard(ROOT / "leaderboard/entries") == []


def test_an_entry_needs_every_test_sky_and_all_ood_skies_or_none(tiny, store, npy_folder, tmp_path):
    (tmp_path / "card.toml").write_text(CARD.format("mine"))

    def submit(**options):
        return delensbench.submit(tiny, npy_folder, tmp_path / "card.toml", tmp_path / "entries", **options)

    assert read_entry(submit()).role == "method"  # a card cannot claim a role
    with pytest.raises(InputError, match="--replace"):
        submit()
    np.save(npy_folder / "ood-000.npy", store.alm("ood-000", "observed_alm"))
    with pytest.raises(InputError, match="lacks ood-001"):
        submit(replace=True)
    (npy_folder / "test-001.npy").unlink()
    with pytest.raises(InputError, match="lacks test-001"):
        submit(replace=True)


def test_a_card_saved_on_windows_reads_correctly_and_survives_the_entry(entries, tmp_path):
    text = CARD.format("Délentillage 透镜").replace('"A test."', '"""Two\n    lines, }\n"""').replace("\n", "\r\n")
    (tmp_path / "card.toml").write_bytes(text.encode("utf-8-sig"))
    card = load_card(tmp_path / "card.toml")
    assert (card.name, card.description) == ("Délentillage 透镜", "Two\n    lines, }\n")
    entry = read_entry(next(entries.iterdir())).model_copy(update={"method": card})
    write_entry(entry, tmp_path / "entry.json")
    assert read_entry(tmp_path / "entry.json") == entry


@given(st.text(max_size=80), st.text(max_size=80))
def test_any_name_makes_a_safe_file_name_of_its_own(name, other):
    slug = entry_slug(name, other, "0" * 16)
    assert re.fullmatch(r"[a-z0-9][a-z0-9-]{,110}", slug)
    assert name.lower() == other.lower() or slug != entry_slug(other, other, "0" * 16)


def test_ranks_ties_and_partial_entries(entries):
    (board,) = make_boards(load_entries(entries)[0].values())
    rows = {row.entry.method.name: row for row in board.rows("test")}
    assert [row.label for row in rows.values()] == ["1=", "1=", "3", "4", "5", "6", "–", "control", "oracle"]
    assert rows["only T"].ranks == {RANKING[1]: "1"}
    assert [row.entry.method.name for row in board.rows("ood")] == ["good", "only T", "wiener", "ceiling"]


@given(st.floats(0.2, 100))
def test_a_rivals_scatter_cannot_widen_a_tie(shared_entries, spoilt):
    good = read_entry(next(shared_entries.glob("*--good.json")))
    # As good on one sky, and worse by any amount on the other: the difference is then one paired error.
    scores = [
        score.model_copy(update={"value": score.value + spoilt}) if score.sky == "test-001" else score
        for score in good.evaluation.scores
    ]
    changes = {"scores": scores, "summary": summarize(scores, good.evaluation.shifts)}
    rival = good.model_copy(update={"evaluation": good.evaluation.model_copy(update=changes)})
    (board,) = make_boards([rival, good])
    assert [row.label for row in board.rows("test")] == ["1", "2"]


def test_a_shift_has_ranks_of_its_own(made_up):
    steady, fragile = made_up("steady", 0.5), made_up("fragile", lambda sky: 0.6 if sky == "ood-001" else 0.2)
    (board,) = make_boards([steady, fragile])
    firsts = {str(skies): board.rows(*skies)[0].entry.method.name for skies in board.views}
    assert firsts == {"test": "fragile", "ood": "fragile", "ood: no-tensors": "fragile", "ood: more-noise": "steady"}
    assert [row.label for row in board.rows("ood", "more-noise")] == ["1", "2"]


def test_boards_come_in_a_fixed_order_whatever_their_sizes(made_up):
    shipped = ["lite", "survey-lite", "paper", "survey-deep"]
    found = [made_up("a", 0.5, identity=delensbench.load_recipe(name).identity) for name in reversed(shipped)]
    found += [made_up(name, 0.5) for name in "abc"] + [made_up("a", 0.5, version=1, identity="0" * 16)]
    boards = make_boards(found)
    assert [board.dataset.name for board in boards] == [*shipped, "tiny", "tiny"]
    assert [board.key for board in make_boards(reversed(found))] == [board.key for board in boards]


def test_other_datasets_and_evaluator_versions_get_boards_of_their_own(entries):
    entry = read_entry(next(entries.iterdir()))
    evaluation = entry.evaluation
    changes = [{}, {"evaluator_version": 0}, {"dataset": evaluation.dataset.model_copy(update={"identity": "f" * 16})}]
    assert (
        len(make_boards(entry.model_copy(update={"evaluation": evaluation.model_copy(update=c)}) for c in changes)) == 3
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data["evaluation"]["summary"][0].update(mean=0.01), "its summary is not"),
        (lambda data: data["evaluation"]["scores"].pop(), "each metric once"),
        (lambda data: data["evaluation"]["scores"][0].update(value=float("nan")), "value"),
        (lambda data: data["evaluation"]["dataset"].update(test_skies=3), "every test sky"),
        (lambda data: data["method"].update(name="better"), "must be named"),
        (lambda data: data.update(verification="sealed"), "only if, its dataset is sealed"),
        (lambda data: data.update(rank=1), "unknown key 'rank'"),
    ],
)
def test_a_doctored_entry_is_caught(entries, tmp_path, change, message):
    (path,) = entries.glob("*--good.json")
    edit(path, change)
    assert any(path.name in problem and message in problem for problem in delensbench.check_leaderboard(entries))
    with pytest.raises(InputError, match="unsound"):
        delensbench.build_leaderboard(entries, tmp_path / "site")


def test_beating_the_oracle_is_flagged_and_not_ranked(tiny, store, entries, tmp_path):
    for sky in store.skies("test"):
        np.save(tmp_path / f"{sky}.npy", store.alm(sky, "unlensed_alm"))
    (tmp_path / "card.toml").write_text(CARD.format("leak"))
    delensbench.submit(tiny, tmp_path, tmp_path / "card.toml", entries)
    problems = delensbench.check_leaderboard(entries)
    assert len(problems) == 2 and all("better than the oracle's" in problem for problem in problems)
    last = make_boards(load_entries(entries)[0].values())[0].rows("test")[-1]
    assert (last.entry.method.name, last.label) == ("leak", "flagged")


def test_rescoring_confirms_or_refutes_an_entry(tiny, wiener, entries, tmp_path, cli):
    (path,) = entries.glob("*--wiener.json")
    delensbench.run("identity", tiny, tmp_path / "other")
    options = ["leaderboard", "check", "--entries", entries, "--record", "re-scored", "--rescore", path, tiny]
    code, output = cli(*options, tmp_path / "other")
    assert code == 1 and "when scored again" in output and read_entry(path).verification == "self-reported"
    assert cli(*options, wiener)[0] == 0
    assert read_entry(path).verification == "re-scored"
    assert "maintainers record" in delensbench.check_leaderboard(entries, submitted=[path])[0]
