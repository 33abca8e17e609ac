"""The hooks of mkdocs.yml. Pages link to notebooks and to files outside docs/ as they would on a git host.

The manual shows each notebook as a page, and carries a copy of each linked file under repository/.
"""

import os
import re
from pathlib import Path, PurePosixPath

import nbformat
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, Files

_LINK_TARGET = re.compile(r"(?<=\]\()[^()\s#:]+(?=[)#])")  # without its anchor; a URL has a colon
_LANGUAGES = {".cff": "yaml", ".json": "json", ".py": "python", ".toml": "toml", ".yml": "yaml", "": "text"}
_MARK = ".delensbench-manual"  # mkdocs keeps hidden files when it empties the folder


def on_pre_build(config: MkDocsConfig) -> None:
    """Refuse a folder of other files, all of which mkdocs would delete."""
    folder = Path(config.site_dir)
    if folder.exists() and any(folder.iterdir()) and not (folder / _MARK).exists():
        raise PluginError(f"{folder} is not empty and is not an earlier manual; choose a new folder")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).touch()


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Make a page of each notebook and of each linked file, and point the links at them."""
    docs = Path(config.docs_dir).resolve()
    waiting = [docs / file.src_uri for file in files if file.src_uri.endswith((".md", ".ipynb"))]
    done = set()
    while waiting:
        source = waiting.pop()
        if source in done:
            continue
        done.add(source)
        place = _place(source, docs)
        if earlier := files.get_file_from_path(place):
            files.remove(earlier)
        if place.endswith(".md"):
            text, linked = _relinked(_as_markdown(source, docs.parent), source, docs)
            if source.suffix == ".ipynb":
                text += f"\n\nThis page is a notebook: [download it]({source.name}) to run it."
            files.append(File.generated(config, place, content=text))
            waiting += linked
        else:
            files.append(File.generated(config, place, abs_src_path=str(source)))
    return files


def _place(source: Path, docs: Path) -> str:
    """The path in the manual of a file or folder of the repository."""
    if source.is_relative_to(docs):
        return re.sub(r"\.ipynb$", ".md", source.relative_to(docs).as_posix())
    place = f"repository/{source.relative_to(docs.parent).as_posix()}"
    return f"{place}.md" if source.is_dir() or source.suffix in _LANGUAGES else place


def _as_markdown(source: Path, root: Path) -> str:
    title = f"# `{source.relative_to(root).as_posix()}`"
    if source.is_dir():
        names = [f"- `{path.name}`" for path in sorted(source.iterdir())]
        return "\n".join([title, "\nThis folder of the repository holds:\n", *names])
    text = source.read_text(encoding="utf-8")
    if source.suffix == ".md":
        return text
    if source.suffix == ".ipynb":
        cells = nbformat.reads(text, as_version=4).cells
        return "\n\n".join(
            _fenced(cell.source, "python") if cell.cell_type == "code" else cell.source for cell in cells
        )
    return f"{title}\n\n{_fenced(text, _LANGUAGES[source.suffix])}"


def _fenced(code: str, language: str) -> str:
    return f"````{language}\n{code.rstrip()}\n````"


def _relinked(text: str, source: Path, docs: Path) -> tuple[str, list[Path]]:
    """A page's text with its links as the manual needs them, and what it links to outside docs/."""
    folder = PurePosixPath(_place(source, docs)).parent
    outside = []

    def new_target(link: re.Match[str]) -> str:
        target = (source.parent / link[0]).resolve()
        if not (target.exists() and target.is_relative_to(docs.parent)):
            return link[0]  # a broken link, which mkdocs reports, or code that looks like a link
        if not target.is_relative_to(docs):
            outside.append(target)
        return Path(os.path.relpath(_place(target, docs), folder)).as_posix()

    return _LINK_TARGET.sub(new_target, text), outside
