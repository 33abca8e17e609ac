"""The committed boards, and the scripts that keep them."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from support import TINY, write_recipe

import delensbench
from delensbench.benchmark.metrics import EVALUATOR_VERSION
from delensbench.leaderboard.checks import load_entries
from delensbench.leaderboard.entries import load_card
from delensbench.leaderboard.ranking import make_boards, newest_board
from delensbench.settings import read_toml

FOLDER = Path(__file__).parents[2] / "leaderboard"


def test_the_tables_in_the_docs_are_the_entries():
    for page, text in runpy.run_path(str(FOLDER / "update_docs.py"))["updated_pages"]().items():
        assert "| iterative |" in text
        assert page.read_text(encoding="utf-8") == text, "run python leaderboard/update_docs.py"


@pytest.mark.parametrize("name", ["lite", "paper", "survey-lite", "survey-deep"])
def test_every_reference_entry_is_committed_as_its_board_describes_it(name):
    board, recipe = read_toml(FOLDER / f"boards/{name}.toml"), delensbench.load_recipe(name)
    boards = make_boards(load_entries(FOLDER / "entries")[0].values())
    committed = newest_board(one for one in boards if one.dataset.identity == recipe.identity)
    assert committed.evaluator_version == EVALUATOR_VERSION
    for key, plan in board["entries"].items():
        card = load_card(key)
        (entry,) = (entry for entry in committed.entries if entry.method.name == card.name)
        assert entry.method.description == card.description
        assert entry.method.training_data.startswith(card.training_data)
        assert "training" in plan or entry.method.training_data == card.training_data
        assert plan.get("settings", {}).items() <= entry.method.settings.items()
        assert {score.split for score in entry.evaluation.scores} == set(plan.get("splits", board["splits"]).split(","))
        assert entry.verification == "reproduced"


@pytest.mark.slow
def test_one_command_makes_a_board_and_a_method_that_fails_stops_no_other(copy, tmp_path):
    copy.rename(tmp_path / "data.zarr")
    (tmp_path / "board.toml").write_text(f"""
recipe = '{write_recipe(TINY, tmp_path / "tiny.toml")}'
splits = "test"
[entries]
delensalot-qe = {{ settings = {{ python = "no-such-python" }} }}
iterative = {{}}
iterative-rescaled = {{ method = "iterative", rescale_from = "iterative" }}
unetpp = {{ settings = {{ rotations = 1 }}, training = {{ epochs = 1, filters = 1, rotations = 1, fields = ["E"] }} }}
""")
    script = [sys.executable, FOLDER / "reproduce.py", tmp_path / "board.toml", tmp_path]
    finished = subprocess.run(script, capture_output=True, text=True)
    assert finished.returncode == 1 and "Error: delensalot-qe: cannot run no-such-python" in finished.stderr
    entries, problems = load_entries(tmp_path / "entries")
    assert len(entries) == 3 and not problems and (tmp_path / "site/index.html").exists()
    assert {entry.verification for entry in entries.values()} == {"reproduced"}
    assert any("384 patches seen" in entry.method.training_data for entry in entries.values())
