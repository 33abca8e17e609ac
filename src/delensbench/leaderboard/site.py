"""`leaderboard build`: a static site that needs no network, with Markdown and CSV tables."""

import json
import re
from pathlib import Path

import jinja2
from pydantic import TypeAdapter, ValidationError

from delensbench.benchmark import columns
from delensbench.errors import InputError
from delensbench.leaderboard import figures, tables
from delensbench.leaderboard.checks import load_entries
from delensbench.leaderboard.entries import ENTRIES, VERIFICATIONS, Entry
from delensbench.leaderboard.ranking import TIE_ERRORS, Board, make_boards
from delensbench.sky.harmonics import FIELDS
from delensbench.storage.archive import own_names
from delensbench.storage.folder import Folder, local_path

_TEMPLATES = Path(__file__).with_name("templates")
_FILE_LIST = ".delensbench-site"  # what the last build wrote, and so may remove


def build_leaderboard(
    entries: str | Path = ENTRIES, out: str | Path = "site", reveal_sealed: bool = False
) -> list[Board]:
    """Write the site.

    Parameters
    ----------
    entries
        The folder of entries.
    out
        A folder that is empty or holds an earlier build. Only that build's files are replaced or removed.
    reveal_sealed
        Must be true if any entry is of a sealed challenge, since the site shows the scores of single skies and
        the truth's spectra.

    Returns
    -------
    The boards on the site.
    """
    found, problems = load_entries(entries)
    if problems or not found:
        raise InputError("\n- ".join([f"{entries} has {'unsound' if problems else 'no'} entries", *problems]))
    sealed = [path for path, entry in found.items() if entry.evaluation.dataset.sealed]
    if sealed and not reveal_sealed:
        raise InputError(
            f"{sealed[0]} is of a sealed challenge, and the site would show its scores of single skies and the "
            "truth's spectra. Pass --reveal-sealed once the challenge has ended, or for a site that stays private"
        )
    folder = Folder(local_path(out))
    names = own_names(folder)
    if names and _FILE_LIST not in names:
        raise InputError(f"{out} is not empty and is not a leaderboard site; choose a new folder")
    earlier = _earlier_files(folder) if names else set()
    boards = make_boards(found.values())
    files = _render(boards) | {f"entries/{path.name}": path.read_bytes() for path in found}

    for name in sorted(set(files) - earlier):
        if (folder.root / name).exists():
            raise InputError(
                f"{folder.root / name} exists and is not an earlier build's; move it, or choose a new folder"
            )
    folder.sweep()
    folder.write(_FILE_LIST, [json.dumps(sorted({*earlier, *files})).encode()])
    for name, content in files.items():
        folder.write(name, [content])
    for name in earlier - set(files):
        if (folder.root / name).resolve().is_relative_to(folder.root):
            folder.remove(name)
    folder.write(_FILE_LIST, [json.dumps(sorted(files)).encode()])
    return boards


def _earlier_files(folder: Folder) -> set[str]:
    try:
        return TypeAdapter(set[str]).validate_json(folder.read(_FILE_LIST, bytes))
    except (ValidationError, FileNotFoundError):
        raise InputError(
            f"{folder.root / _FILE_LIST}, the list of the last build's files, is damaged; "
            "delete the site, or choose a new folder"
        ) from None


def _render(boards: list[Board]) -> dict[str, bytes]:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.globals |= {"columns": columns, "verifications": VERIFICATIONS, "tie_errors": TIE_ERRORS}
    environment.tests["web_link"] = lambda text: re.fullmatch(r"https?://\S+", text) is not None

    def page(template: str, **values: object) -> bytes:
        return environment.get_template(template).render(**values).encode()

    files = {name: (_TEMPLATES / name).read_bytes() for name in ("style.css", "board.js")}
    for board in boards:
        if picture := figures.accuracy_against_time(board):
            files[f"figures/{board.key}.svg"] = picture
        for entry in board.entries:
            fields = [field for field in FIELDS if field in entry.evaluation.spectra.values]
            files |= {f"figures/{entry.slug}.{field}.svg": figures.spectrum(entry, field) for field in fields}
            values = {"entry": entry, "fields": fields, "flags": board.flags(entry), "groups": _groups(entry)}
            files[f"methods/{entry.slug}.html"] = page("method.html", root="../", board=board, **values)
    files["index.html"] = page("index.html", root="", boards=boards, files=set(files))
    files["leaderboard.md"] = tables.markdown(boards).encode()
    files["leaderboard.csv"] = tables.csv_table(boards).encode("utf-8-sig")  # or Excel garbles accents
    return files


def _groups(entry: Entry) -> list[tuple[str, str | None]]:
    return list(dict.fromkeys((row.split, row.shift) for row in entry.evaluation.summary))
