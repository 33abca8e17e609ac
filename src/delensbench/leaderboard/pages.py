"""The site's files, made from its boards."""

import operator
from collections import Counter
from pathlib import Path

import jinja2

from delensbench.benchmark import columns
from delensbench.benchmark.evaluation import DatasetRecord, describe_dataset
from delensbench.leaderboard import explanations, tables
from delensbench.leaderboard.cost_chart import cost_chart
from delensbench.leaderboard.entries import VERIFICATIONS, Entry
from delensbench.leaderboard.links import Links, is_web_link
from delensbench.leaderboard.pairs import TIE_ERRORS
from delensbench.leaderboard.ranking import Board, Row, Skies
from delensbench.leaderboard.shipped import DATASET_ORDER, recipes_by_identity
from delensbench.leaderboard.spectrum_chart import spectrum_charts

_TEMPLATES = Path(__file__).with_name("templates")
_COPIED = ("style.css", "board.js", "scrolling.js", "observed.webp", "before.webp", "after.webp")


def render_site(boards: list[Board], links: Links) -> dict[str, bytes]:
    """Make every page and table.

    Parameters
    ----------
    boards
        In the order to show.
    links
        The addresses to point to.

    Returns
    -------
    Each file's content, by its path in the site.
    """
    environment = _environment()
    environment.globals |= {"links": links, "dataset_names": _dataset_names(boards)}

    def page(template: str, **values: object) -> bytes:
        return environment.get_template(template).render(**values).encode()

    files = {name: (_TEMPLATES / name).read_bytes() for name in _COPIED}
    ranked: dict[str, dict[Skies, list[Row]]] = {}
    for board in boards:
        ranked[board.key] = {skies: board.rows(*skies) for skies in board.views}
        for entry in board.entries:
            files[f"methods/{entry.slug}.html"] = page(
                "method.html", root="../", board=board, entry=entry, own_rows=_rows_of(entry, ranked[board.key])
            )
    files["index.html"] = page("index.html", root="", boards=boards, ranked=ranked)
    files["guide.html"] = page("guide.html", root="", datasets=_explained_datasets(boards))
    files["leaderboard.md"] = tables.markdown(boards).encode()
    files["leaderboard.csv"] = tables.csv_table((board, Skies(split)) for board in boards for split in board.splits)
    return files


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals |= {
        "columns": columns,
        "explanations": explanations,
        "verifications": VERIFICATIONS,
        "tie_errors": TIE_ERRORS,
        "cost_chart": cost_chart,
        "spectrum_charts": spectrum_charts,
    }
    environment.tests["web_link"] = is_web_link
    environment.tests["contains"] = operator.contains
    return environment


def _dataset_names(boards: list[Board]) -> dict[str, str]:
    """What the switch and the address call each dataset, by its identity. A shipped one keeps its plain name."""
    names = {board.dataset.identity: " ".join(tables.printable(board.dataset.name).split()) for board in boards}
    shipped = {identity: recipe.name for identity, recipe in recipes_by_identity().items()}
    uses = Counter(names.values())
    for identity, name in names.items():
        if identity not in shipped and (uses[name] > 1 or not name):
            names[identity] = f"{name} {identity}".strip()
    return names


def _rows_of(entry: Entry, ranked: dict[Skies, list[Row]]) -> dict[Skies, Row]:
    found = {}
    for skies, rows in ranked.items():
        for row in rows:
            if row.entry is entry:
                found[skies] = row
    return found


def _explained_datasets(boards: list[Board]) -> list[DatasetRecord]:
    """The four main datasets, whether or not they have entries; then the site's others."""
    recipes = {recipe.name: recipe for recipe in recipes_by_identity().values()}
    records = [describe_dataset(recipes[name]) for name in DATASET_ORDER] + [board.dataset for board in boards]
    return list({record.identity: record for record in records}.values())
