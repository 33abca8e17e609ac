"""The docstrings of the public names, and the manual that is built from them and from docs/."""

import shutil
import subprocess
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import griffe
import pytest

import delensbench

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def package():
    """As the reference reads it."""
    extensions = griffe.load_extensions(str(ROOT / "scripts/manual_docstrings.py"))
    return griffe.load("delensbench", search_paths=[ROOT / "src"], extensions=extensions)


def entries(documented, *kinds):
    """The items of a docstring's sections of these kinds."""
    sections = documented.docstring.parse("numpy", warnings=False) if documented.docstring else []
    return [item for section in sections if section.kind.value in kinds for item in section.value]


def described(documented, *kinds):
    return {item.name.lstrip("*") for item in entries(documented, *kinds) if item.description.strip()}


def parameters_of(function):
    return {parameter.name for parameter in function.parameters} - {"self", "cls"}


def function_gaps(function):
    if not function.docstring:
        return [f"{function.name} has no docstring"]
    real, written = parameters_of(function), described(function, "parameters", "other parameters")
    gaps = [f"{function.name} does not describe {name}" for name in sorted(real - written)]
    gaps += [f"{function.name} describes {name}, which it does not take" for name in sorted(written - real)]
    if (str(function.returns) != "None") != bool(entries(function, "returns", "yields")):
        gaps.append(f"{function.name} must have a Returns section if, and only if, it returns something")
    return gaps


def class_gaps(cls):
    """The class's docstring may describe its attributes, and the parameters of its constructor."""
    if not cls.docstring:
        return [f"{cls.name} has no docstring"]
    constructor = cls.members.get("__init__")
    written = set()
    for documented in [cls, *cls.mro(), *([constructor] if constructor else [])]:
        written |= described(documented, "parameters", "other parameters", "attributes")
    arguments = parameters_of(constructor) if constructor else set()
    public = {name: member for name, member in cls.members.items() if not name.startswith("_")}
    undescribed = (arguments | public.keys()) - written - {name for name in public if public[name].docstring}
    gaps = [f"{cls.name} does not describe {name}" for name in sorted(undescribed)]
    invented = written - arguments - cls.all_members.keys()
    gaps += [f"{cls.name} describes {name}, which it does not have" for name in sorted(invented)]
    for member in public.values():
        if member.is_function and member.docstring:
            gaps += function_gaps(member)
    return gaps


def gaps_of(documented):
    if documented.is_function:
        return function_gaps(documented)
    if documented.is_class:
        return class_gaps(documented)
    return [] if documented.docstring else [f"{documented.name} has no docstring below its assignment"]


@pytest.mark.parametrize("name", delensbench.__all__)
def test_a_public_name_is_documented_in_full(package, name):
    assert gaps_of(package[name].final_target) == []


def test_the_gaps_in_a_docstring_are_found():
    code = '''
class Lens:
    """A lens.

    Attributes
    ----------
    colour
        Gone.
    """

    mass: float

    def bend(self, ray: int) -> int:
        """Bend.

        Parameters
        ----------
        light
            Renamed.
        """
'''
    with griffe.temporary_visited_module(code) as module:
        assert gaps_of(module["Lens"]) == [
            "Lens does not describe mass",
            "Lens describes colour, which it does not have",
            "bend does not describe ray",
            "bend describes light, which it does not take",
            "bend must have a Returns section if, and only if, it returns something",
        ]


def test_a_returns_section_in_prose_keeps_the_signatures_type(package):
    (result,) = entries(package["simulate_sky"], "returns")
    assert str(result.annotation) == "Sky" and result.description.startswith("Its observed")
    assert result.description.endswith("the hits.")
    assert [str(error.annotation) for error in entries(package["Evaluation.mean"], "raises")] == ["InputError"]


def build(root, out):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", out]
    return subprocess.run(command, cwd=root, capture_output=True, text=True)


@pytest.mark.slow
def test_links_out_of_docs_are_followed_and_checked(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "mkdocs.yml").write_text(f"site_name: x\nhooks: [{ROOT / 'scripts/manual_pages.py'}]\n")
    (tmp_path / "docs/index.md").write_text("[rules](../RULES.md#one) `calls[0](1)`")
    (tmp_path / "RULES.md").write_text("# One\n[card](card.toml) [back](docs/index.md)")
    (tmp_path / "card.toml").write_text('name = "<b>"')
    assert build(tmp_path, "out").returncode == 0
    index = (tmp_path / "out/index.html").read_text()
    assert 'href="repository/RULES/#one"' in index and "calls[0](1)" in index
    assert 'href="../card.toml/"' in (tmp_path / "out/repository/RULES/index.html").read_text()
    assert "&lt;b&gt;" in (tmp_path / "out/repository/card.toml/index.html").read_text()

    (tmp_path / "card.toml").unlink()
    broken = build(tmp_path, "out")
    assert broken.returncode and "card.toml" in broken.stderr


@pytest.mark.slow
def test_a_folder_of_other_files_is_not_emptied(tmp_path):
    (tmp_path / "index.html").write_text("the board")
    refused = build(ROOT, tmp_path)
    assert refused.returncode and "is not an earlier manual" in refused.stderr
    assert (tmp_path / "index.html").read_text() == "the board"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_manual_is_whole_and_loads_nothing_from_other_hosts(tmp_path):
    from playwright.sync_api import sync_playwright

    built = build(ROOT, tmp_path / "manual")
    assert built.returncode == 0, built.stderr
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    manual, failed = f"http://127.0.0.1:{server.server_port}/manual/", []
    Thread(target=server.serve_forever, daemon=True).start()
    with server, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.route(lambda url: not url.startswith(manual), lambda route: route.abort())
        page.on("requestfailed", lambda request: request.url.startswith(manual) or failed.append(request.url))
        page.on("response", lambda response: response.status < 400 or failed.append(response.url))
        for file in (tmp_path / "manual").rglob("index.html"):
            page.goto(manual + file.relative_to(tmp_path / "manual").as_posix())
        assert failed == []

        page.goto(manual + "reference/")
        shown = page.eval_on_selector_all("h2[id^='delensbench.']", "headings => headings.map(h => h.id)")
        assert sorted(shown) == sorted(f"delensbench.{name}" for name in delensbench.__all__)
        page.goto(manual + "tutorial/")
        assert "import delensbench" in page.inner_text("article")
        page.goto(manual + "physics/")
        assert page.locator("#glossary").count() == 1
        server.shutdown()
