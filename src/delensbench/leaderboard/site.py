"""`leaderboard build`: a static site that needs no network, with Markdown and CSV tables."""

import json
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from delensbench.errors import InputError
from delensbench.leaderboard.checks import load_entries
from delensbench.leaderboard.entries import ENTRIES
from delensbench.leaderboard.links import Links
from delensbench.leaderboard.pages import render_site
from delensbench.leaderboard.ranking import Board, make_boards
from delensbench.storage.archive import own_names
from delensbench.storage.folder import Folder, local_path

_FILE_LIST = ".delensbench-site"  # what the last build wrote, and so may remove


def build_leaderboard(
    entries: str | Path = ENTRIES,
    out: str | Path = "site",
    reveal_sealed: bool = False,
    repository_url: str | None = None,
    manual_url: str | None = None,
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
    repository_url
        The web address of the repository that takes entries. Without it there is no link.
    manual_url
        The manual's web address, or its folder in the site, such as "manual/". Without it there is no link.

    Returns
    -------
    The boards on the site.
    """
    links = Links((repository_url or "").strip(), (manual_url or "").strip())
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
    files = render_site(boards, links) | {f"entries/{path.name}": path.read_bytes() for path in found}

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
