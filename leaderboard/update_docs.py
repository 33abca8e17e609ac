"""Rewrite the tables in the README and docs/paper.md from the committed entries: python leaderboard/update_docs.py"""

import re
from pathlib import Path

from delensbench.benchmark.columns import RANKING, format_paper_metrics
from delensbench.datasets.recipe import load_recipe
from delensbench.leaderboard.checks import load_entries
from delensbench.leaderboard.ranking import Board, make_boards, newest_board
from delensbench.leaderboard.tables import markdown_rows, markdown_table
from delensbench.transfer.card import escape_markdown

ROOT = Path(__file__).parents[1]


def paper_metrics_table(board: Board) -> str:
    lines = [["Method", "SSIM T / E / B", "PSNR T / E / B", "Γ TT / EE / BB"], ["---"] * 4]
    for row in board.rows("test"):
        lines.append([escape_markdown(row.entry.method.name), *format_paper_metrics(row.cells, " / ")])
    return markdown_rows(lines)


def updated_pages() -> dict[Path, str]:
    """Each table goes between <!-- name --> and <!-- /name -->."""
    boards = make_boards(load_entries(ROOT / "leaderboard/entries")[0].values())
    lite, paper = (
        newest_board(board for board in boards if board.dataset.identity == load_recipe(name).identity)
        for name in ("lite", "paper")
    )
    tables = {
        "lite": markdown_table(lite, "test", RANKING),
        "paper": markdown_table(paper, "test", RANKING),
        "paper-metrics": paper_metrics_table(paper),
    }
    marked = re.compile(r"(<!-- ([\w-]+) -->\n).*?(<!-- /\2 -->)", re.DOTALL)
    return {
        page: marked.sub(lambda found: found[1] + tables[found[2]] + found[3], page.read_text(encoding="utf-8"))
        for page in (ROOT / "README.md", ROOT / "docs/paper.md")
    }


if __name__ == "__main__":
    for page, text in updated_pages().items():
        page.write_text(text, encoding="utf-8")
