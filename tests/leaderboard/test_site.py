import csv
import html
import re
from pathlib import Path

import pytest

import delensbench
from delensbench import InputError
from delensbench.datasets.recipe import SHIFTS, survey_shifts
from delensbench.leaderboard.entries import read_entry
from delensbench.leaderboard.explanations import explain_shift
from delensbench.leaderboard.links import Links

ROOT = Path(__file__).parents[2]


def text_of(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", markup)).split())


def test_names_stay_text_in_every_file(site, hostile_names):
    pages = "".join(path.read_text() for path in site.rglob("*.html"))
    assert "<script>alert" not in pages and 'href="javascript' not in pages
    assert "&lt;script&gt;alert(1)" in pages and 'href="https://example.org/code"' in pages
    with (site / "leaderboard.csv").open(encoding="utf-8-sig", newline="") as file:
        names = {row["method"] for row in csv.DictReader(file)}
    assert {"'=1+1", "../x", hostile_names[0]} <= names
    table = (site / "leaderboard.md").read_text()
    assert "<script>" not in table and "](javascript" not in table
    assert len({len(re.findall(r"(?<!\\)\|", line)) for line in table.splitlines() if line.startswith("|")}) == 1


def test_a_build_replaces_only_its_own_files(entries, tmp_path):
    out = tmp_path / "site"
    out.mkdir()
    (out / "index.html").write_text("mine")
    with pytest.raises(InputError, match="not a leaderboard site"):
        delensbench.build_leaderboard(entries, out)
    (out / "index.html").unlink()
    *others, kept, removed = sorted(entries.iterdir())
    for path in others:
        path.unlink()
    delensbench.build_leaderboard(entries, out)
    (out / "CNAME").write_text("mine")
    removed.unlink()
    delensbench.build_leaderboard(entries, out)
    assert [path.stem for path in (out / "methods").iterdir()] == [kept.stem]
    assert (out / "CNAME").exists()
    for listing, message in (("", "is damaged"), ("[1]", "is damaged"), ("[]", "not an earlier build's")):
        (out / ".delensbench-site").write_text(listing)
        with pytest.raises(InputError, match=message):
            delensbench.build_leaderboard(entries, out)


def test_the_site_invents_no_link_and_breaks_none(site):
    for page in site.rglob("*.html"):
        for target in re.findall(r'(?:href|src)="([^"]*)"', page.read_text()):
            if target not in ("https://example.org/code", "data:,"):
                path, _, anchor = target.partition("#")
                linked = page.parent / path.partition("?")[0] if path else page
                assert linked.is_file() and (not anchor or f'id="{anchor}"' in linked.read_text()), target
    assert sum(path.stat().st_size for path in site.glob("*.webp")) < 60_000


def test_the_builders_links_are_on_every_page(entries, tmp_path, cli):
    for path in sorted(entries.iterdir())[1:]:
        path.unlink()
    options = ["--repository-url", 'https://example.org/a"b', "--manual-url", "manual"]
    assert cli("leaderboard", "build", "--entries", entries, "--out", tmp_path / "s", *options)[0] == 0
    index, method = (tmp_path / "s/index.html").read_text(), next((tmp_path / "s/methods").iterdir()).read_text()
    assert all(f'href="manual/{page}"' in index for page in ("", "physics/", "tutorial/", "reference/"))
    assert 'href="../manual/"' in method and 'href="https://example.org/a&#34;b"' in method
    assert Links(manual="https://example.org/m/index.html").in_manual("../", "a/") == "https://example.org/m/a/"


def test_the_sites_rules_are_the_repositorys(site):
    rules = (ROOT / "benchmark/RULES.md").read_text(encoding="utf-8")
    plain = re.sub(r"^# |^\d\. |\*\*|`|\[|\]\([^)]*\)", "", rules, flags=re.MULTILINE)
    assert " ".join(plain.split()) in text_of((site / "guide.html").read_text())


def test_the_guide_explains_every_map_dataset_and_shift(site):
    terms = set(map(text_of, re.findall("<dt>(.*?)</dt>", (site / "guide.html").read_text())))
    shifts = {shift.name for shift in (*SHIFTS, *survey_shifts(1))}
    assert terms >= {"T", "E", "B", "φ", "lite", "survey-lite", "paper", "survey-deep", "tiny", *shifts}
    lite = read_entry(next((ROOT / "leaderboard/entries").glob("lite-*"))).evaluation.dataset
    assert explain_shift("more-noise", lite) == "The instrument is noisier (noise × 2)."


def test_the_sites_own_example_makes_an_entry(site, tiny, tmp_path, monkeypatch, cli):
    method, card = re.findall("<pre>(.*?)</pre>", (site / "guide.html").read_text(), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    Path("my_method.py").write_text(method)
    Path("card.toml").write_text(card)
    Path("lite.zarr").symlink_to(tiny)
    steps = re.findall("<code>delensbench ((?:run|submit) .*?)</code>", (site / "index.html").read_text())
    assert [cli(*step.split())[0] for step in steps] == [0, 0]
    assert len(list(Path("leaderboard/entries").iterdir())) == 1
