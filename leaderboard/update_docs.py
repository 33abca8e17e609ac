"""Rewrite the tables in the README and the docs from the committed entries: python leaderboard/update_docs.py"""

import re
from pathlib import Path

from delensbench.benchmark.columns import PAPER_METRICS, RANKING, format_means
from delensbench.leaderboard.checks import load_entries
from delensbench.leaderboard.ranking import Board, make_boards, newest_board
from delensbench.leaderboard.shipped import recipes_by_identity
from delensbench.leaderboard.tables import markdown_rows, markdown_table
from delensbench.transfer.card import escape_markdown

ROOT = Path(__file__).parents[1]


def paper_metrics_table(board: Board) -> str:
    """Write the paper's metrics in the form that the paper gives them.

    Parameters
    ----------
    board
        Its test skies are used.

    Returns
    -------
    A Markdown table with three means in each cell.
    """
    lines = [["Method", "SSIM T / E / B", "PSNR T / E / B (dB)", "Γ TT / EE / BB"], ["---"] * 4]
    for row in board.rows("test"):
        means = format_means(row.cells, PAPER_METRICS)
        cells = [" / ".join(means[start : start + 3]) for start in (0, 3, 6)]
        lines.append([escape_markdown(row.entry.method.name), *cells])
    return markdown_rows(lines)


def updated_pages() -> dict[Path, str]:
    """Put each table between its <!-- name --> and <!-- /name -->.

    A shipped dataset's name stands for its newest board, and `paper-metrics` for the paper's metrics of `paper`.

    Returns
    -------
    The new text of each page.
    """
    boards = make_boards(load_entries(ROOT / "leaderboard/entries")[0].values())
    newest = {}
    for identity, recipe in recipes_by_identity().items():
        if own := [board for board in boards if board.dataset.identity == identity]:
            newest[recipe.name] = newest_board(own)
    tables = {name: markdown_table(board, "test", RANKING) for name, board in newest.items()}
    tables["paper-metrics"] = paper_metrics_table(newest["paper"])
    marked = re.compile(r"(<!-- ([\w-]+) -->\n).*?(<!-- /\2 -->)", re.DOTALL)
    return {
        page: marked.sub(lambda found: found[1] + tables[found[2]] + found[3], page.read_text(encoding="utf-8"))
        for page in (ROOT / "README.md", ROOT / "docs/paper.md", ROOT / "docs/baselines.md")
    }


if __name__ == "__main__":
    for page, text in updated_pages().items():
        page.write_text(text, encoding="utf-8")
