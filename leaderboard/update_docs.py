"""Rewrite the README's table from the committed entries: python leaderboard/update_readme.py"""

import re
from pathlib import Path

from delensbench.benchmark.columns import RANKING
from delensbench.datasets.recipe import load_recipe
from delensbench.leaderboard.checks import load_entries
from delensbench.leaderboard.ranking import make_boards
from delensbench.leaderboard.tables import markdown_table

folder = Path(__file__).parent
boards = make_boards(load_entries(folder / "entries")[0].values())
board = next(board for board in boards if board.dataset.identity == load_recipe("lite").identity)
readme = folder.parent / "README.md"
table = markdown_table(board, "test", RANKING)
text = re.sub(r"(?s)(?<=<!-- board -->\n).*(?=<!-- /board -->)", lambda _: table, readme.read_text(encoding="utf-8"))
readme.write_text(text, encoding="utf-8")
