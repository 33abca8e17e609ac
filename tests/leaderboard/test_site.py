import csv
import re

import pytest
from servers import program

import delensbench
from delensbench import InputError


def test_names_stay_text_in_every_file(site, hostile_names):
    pages = "".join(path.read_text() for pattern in ("*.html", "*.svg") for path in site.rglob(pattern))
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


@pytest.mark.slow
def test_the_site_in_a_browser(site, hostile_names):
    from playwright.sync_api import sync_playwright

    executable, trouble = program("chromium"), []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=executable, args=["--disable-background-networking", "--disable-quic"]
        )
        page = browser.new_page(offline=True)
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        for event in ("pageerror", "requestfailed", "dialog"):
            page.on(event, lambda what: trouble.append(what))
        page.goto((site / "index.html").as_uri())

        def names(group=""):
            return page.locator(f"tbody{group} .name:visible").all_inner_texts()

        assert names()[2:] == [*hostile_names, "only T", "wiener", "ceiling"]
        page.get_by_role("button", name="R_T").focus()
        page.keyboard.press("Enter")
        assert names(".method")[0] == "only T"
        page.keyboard.press("Enter")
        assert names(".method")[0] == hostile_names[-1]
        for _ in range(2):
            page.get_by_role("button", name="A_lens").click()
            assert names(".method")[-1] == "only T"
        page.get_by_label("Method").fill("GOOD")
        assert sorted(names()) == ["good", "good too"]
        page.get_by_label("Out of distribution").check()
        assert names() == ["good"]
        page.get_by_label("Verification").select_option("reproduced")
        assert names() == [] and page.get_by_role("status").is_visible()

        page.set_viewport_size({"width": 360, "height": 740})
        for path in (site / "index.html", *(site / "methods").iterdir()):
            page.goto(path.as_uri())
            assert page.evaluate("document.documentElement.scrollWidth") <= 360
            assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    assert trouble == []
