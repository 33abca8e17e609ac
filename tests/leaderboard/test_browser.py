"""The site in Chromium: the committed boards, with a survey, two evaluators and awkward names beside them."""

import math
import re
import shutil
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest
from servers import program

import delensbench
from delensbench.leaderboard.entries import write_entry

pytestmark = pytest.mark.slow
LONG = "A network with a name so long that only its very last word tells it from "
ODD_DATASET = "a&b=c #\"<i>'"
PHONE = {"width": 360, "height": 740}


@pytest.fixture(scope="module")
def whole_site(shared_entries, made_up, survey, tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    entries = shutil.copytree(shared_entries, folder / "entries")
    shutil.copytree(Path(__file__).parents[2] / "leaderboard/entries", entries, dirs_exist_ok=True)
    delensbench.run("wiener", survey, folder / "survey-wiener")
    delensbench.submit(survey, folder / "survey-wiener", "wiener", entries)
    earlier = [
        made_up("Délentillage Łódź", 0.5, 3, version=1, description="One.\n\n- Two\n- Three"),
        made_up("fragile", lambda sky: 0.6 if sky == "ood-001" else 0.2, 0.004, version=1),
        made_up(LONG + "this", 1.6, 9, version=1),
        made_up(LONG + "that", math.inf, version=1),
    ]
    odd = made_up("W" * 80, 0.5, identity="0" * 16)
    dataset = odd.evaluation.dataset.model_copy(update={"name": ODD_DATASET})
    odd = odd.model_copy(update={"evaluation": odd.evaluation.model_copy(update={"dataset": dataset})})
    for entry in (*earlier, odd):
        write_entry(entry, entries / f"{entry.slug}.json")
    delensbench.build_leaderboard(entries, folder / "site")
    return folder / "site"


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    executable = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=executable, args=["--disable-background-networking", "--disable-quic"]
        )


@pytest.fixture
def visit(browser, whole_site):
    """Opens an address of the site in a new tab. Any error or request that fails is the test's failure."""
    trouble, pages = [], []

    def open_page(address="index.html", **options):
        page = browser.new_page(offline=True, **{"viewport": {"width": 1280, "height": 720}} | options)
        pages.append(page)
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        for event in ("pageerror", "requestfailed", "dialog"):
            page.on(event, lambda what: trouble.append(what))
        page.goto(address if "://" in address else f"{whole_site.as_uri()}/{address}")
        return page

    yield open_page
    for page in pages:
        page.close()
    assert trouble == []


def names(page, group=""):
    return page.locator(f"tbody{group} .name:visible a").all_inner_texts()


def shown(page):
    """What the controls say, and what the page has under them."""
    page.wait_for_selector("#controls")
    controls = page.evaluate("Object.fromEntries(new FormData(document.forms[0]))")
    table = page.locator("[data-split]:visible")
    assert table.get_attribute("data-split") == controls["split"]
    assert table.get_attribute("data-shift") == controls.get("shift", "")
    assert page.locator("[data-dataset]:visible").get_attribute("data-dataset") == controls["dataset"]
    header = table.locator("[aria-sort]:visible")
    return controls, header.get_attribute("data-sort"), header.get_attribute("aria-sort"), table.inner_text()


def test_the_first_screen_has_the_task_the_picture_and_the_commands(visit):
    page = visit()
    parts = [page.get_by_text(text).first for text in ("The task:", "delensbench download", "delensbench submit")]
    for part in (*parts, *page.locator("img").all()):
        box = part.bounding_box()
        assert box["y"] + box["height"] < 720
    assert page.evaluate("[...document.images].map((image) => image.naturalWidth)") == [256] * 3
    page.get_by_role("link", name="The rules").click()
    page.wait_for_url("**/guide.html#rules")
    assert page.get_by_text("Use only the observation.").bounding_box()["y"] < 720


def test_one_dataset_shows_at_a_time_from_its_newest_evaluator(visit):
    page = visit()
    offered = [radio.get_attribute("value") for radio in page.locator("[name=dataset]").all()]
    main = [name for name in ("lite", "survey-lite", "paper", "survey-deep") if name in offered]
    assert offered == [*main, ODD_DATASET, "tiny", "tiny-survey"] and shown(page)[0]["dataset"] == "lite"
    page.get_by_label("Shift", exact=True).select_option("more-noise")
    page.get_by_role("radio", name="paper", exact=True).check()  # which has no ood skies
    assert shown(page)[0]["split"] == "test" and page.get_by_label("Out of distribution").is_disabled()
    page.get_by_role("radio", name="tiny-survey", exact=True).check()
    assert "A cut sky" in page.locator("#board").inner_text() and page.get_by_label("Evaluator").is_hidden()
    page.get_by_role("radio", name="tiny", exact=True).check()
    assert "good" in names(page)
    page.get_by_label("Evaluator").select_option("1")
    assert names(page)[:2] == ["fragile", "Délentillage Łódź"]
    page.get_by_label("Shift", exact=True).select_option("more-noise")
    assert names(page)[:2] == ["Délentillage Łódź", "fragile"] and "The instrument is noisier" in shown(page)[-1]


def test_every_view_survives_reload_sharing_back_and_forward(visit):
    page = visit()
    steps = [
        lambda: page.get_by_role("radio", name=ODD_DATASET, exact=True).check(),
        lambda: page.get_by_role("radio", name="tiny", exact=True).check(),
        lambda: page.get_by_label("Out of distribution").check(),
        lambda: page.get_by_label("Evaluator").select_option("1"),
        lambda: page.get_by_label("Shift", exact=True).select_option("no-tensors"),
        lambda: page.get_by_role("button", name="Time").click(),
        lambda: page.get_by_role("button", name="Time").click(),
        lambda: page.get_by_label("Map quality").check(),
        lambda: page.get_by_role("button", name="SSIM T").click(),
        lambda: page.get_by_label("Method").press_sequentially("<a&é=#+%"),
        lambda: page.get_by_label("Verification").select_option("reproduced"),
    ]
    views = [shown(page)]
    for step in steps:
        step()
        views.append(shown(page))
        assert views[-1] != views[-2]
        page.reload()
        assert shown(page) == views[-1]
    assert dict(parse_qsl(urlsplit(page.url).query))["filter"] == "<a&é=#+%"
    shared = visit(page.url)
    assert shown(shared) == views[-1] and 0 <= shared.locator("#controls").bounding_box()["y"] < 720
    for view in reversed(views[:-1]):
        page.go_back()
        assert shown(page) == view
    for view in views[1:4]:
        page.go_forward()
        assert shown(page) == view


def test_back_from_a_methods_page_shows_the_view_that_was_left(visit):
    page = visit("index.html?dataset=tiny")
    page.get_by_label("Out of distribution").check()
    page.get_by_role("button", name="R_T").click()
    left = shown(page)
    page.get_by_role("link", name="good").click()
    page.get_by_role("link", name="ood: more-noise").first.click()
    assert shown(page)[0]["shift"] == "more-noise"
    page.go_back()
    page.go_back()
    assert shown(page) == left
    page.go_back()
    page.go_back()
    assert shown(page)[0]["split"] == "test"


def test_a_link_to_nothing_says_so_and_shows_the_nearest_view(visit):
    page = visit('index.html?dataset=gone"]&split=x&shift=y&sort=constructor&order=z&metrics=q&verification=v')
    assert page.get_by_role("alert").is_visible() and shown(page) == shown(visit())
    page.get_by_role("radio", name="tiny", exact=True).check()
    assert page.get_by_role("alert").is_hidden()


def test_sorting_and_filtering(visit, hostile_names):
    page = visit("index.html?dataset=tiny")
    assert names(page)[2:] == [*hostile_names, "only T", "wiener", "ceiling"]
    page.get_by_role("button", name="R_T").focus()
    page.keyboard.press("Enter")
    assert names(page, ".method")[0] == "only T"
    page.keyboard.press("Enter")
    assert names(page, ".method")[0] == hostile_names[-1]
    for _ in range(2):
        page.get_by_role("button", name="A_lens").click()
        assert names(page, ".method")[-1] == "only T"
    page.get_by_label("Method").fill("GÖOD ")
    assert sorted(names(page)) == ["good", "good too"]
    page.get_by_label("Verification").select_option("reproduced")
    assert names(page) == [] and page.get_by_role("status").is_visible()
    assert names(visit("index.html?dataset=tiny&evaluator=1&filter=delentillage+lodz")) == ["Délentillage Łódź"]


def test_no_error_or_time_reads_as_zero(visit):
    text = " ".join(visit().locator("td").all_text_contents())
    assert "± 0 exactly" in text and "0.00400" in text and not re.search(r"± 0\.0*\s| 0\.0 ", text)


MISALIGNED = """(table) => {
  const edge = (cell, side) => { const range = new Range(); range.selectNodeContents(cell);
                                 return range.getBoundingClientRect()[side]; };
  const row = table.querySelector("tbody tr:not(.heading)");
  return [...table.tHead.rows[0].cells].filter((header) => {
    const side = header.matches(".name, .text") ? "left" : "right";
    const cell = row.cells[header.cellIndex];
    return !header.hidden && cell.textContent && Math.abs(edge(header, side) - edge(cell, side)) > 1.5;
  }).map((header) => header.textContent);
}"""
CUT_OFF = """[document.documentElement, ...document.querySelectorAll(selector)]
  .filter((box) => box.scrollWidth > box.clientWidth).length"""


def test_nothing_is_cut_off_and_headers_sit_over_their_numbers(visit, whole_site):
    page = visit()
    for dataset in page.locator("[name=dataset]").all():
        dataset.check()
        for metrics in page.locator("[name=metrics]").all():
            metrics.check()
            assert page.evaluate(f"(selector) => {CUT_OFF}", ".scroll, pre") == 0
            assert page.locator("table:visible").evaluate(MISALIGNED) == []
    assert "dB" in page.get_by_role("button", name="PSNR T").inner_text()
    for path in whole_site.rglob("*.html"):
        page.goto(path.as_uri())
        for size, boxes in (({"width": 1280, "height": 720}, ".scroll, pre"), (PHONE, "pre")):
            page.set_viewport_size(size)
            assert page.evaluate(f"(selector) => {CUT_OFF}", boxes) == 0, path


def test_keyboard_focus_is_never_under_the_sticky_column(visit):
    page = visit("index.html?metrics=maps", viewport=PHONE)
    page.get_by_role("button", name="Rank").focus()
    for key in ["Tab"] * 12 + ["Shift+Tab"] * 12:
        page.keyboard.press(key)
        assert page.evaluate("""() => {
          const focused = document.activeElement, { left, right, top, bottom } = focused.getClientRects()[0];
          return [left + 1, right - 1].every((x) => focused.contains(document.elementFromPoint(x, (top + bottom) / 2)));
        }"""), page.evaluate("document.activeElement.textContent")


def test_the_chart_shows_every_method_by_its_whole_name(visit):
    page = visit("index.html?dataset=tiny&evaluator=1")
    chart = page.locator(".cost:visible")
    frame = chart.get_by_role("img").bounding_box()
    assert chart.locator(".point title").all_text_contents() == chart.locator("li bdi").all_inner_texts() == names(page)
    assert len(names(page)) == 4
    for box in (point.bounding_box() for point in chart.locator(".point").all()):
        assert frame["x"] < box["x"] < box["x"] + box["width"] < frame["x"] + frame["width"]
        assert frame["y"] - 1 < box["y"] < box["y"] + box["height"] < frame["y"] + frame["height"]
    assert chart.locator("li:has(em) bdi").all_inner_texts() == ["fragile"]


def test_a_methods_page(visit):
    page = visit("index.html?dataset=tiny&evaluator=1")
    page.get_by_role("link", name="Délentillage").click()
    page.wait_for_url("**/methods/*")
    assert page.locator("p.prose").inner_text() == "One.\n\n- Two\n- Three"
    assert "2 in A_lens" in page.locator("dl").inner_text() and page.locator("svg[role] .lensed").count() == 3
    page.get_by_role("link", name="board").last.click()
    assert shown(page)[0]["evaluator"] == "1"

    page.get_by_label("Evaluator").select_option("2")
    page.get_by_role("link", name="only T").click()
    page.wait_for_url("**/methods/*")
    assert page.get_by_role("cell", name="not predicted").count() > 0 and "– is not predicted" in page.inner_text(
        "main"
    )

    page = visit()
    page.get_by_role("link", name="qe", exact=True).click()
    page.wait_for_url("**/methods/*")
    assert re.search(r"L 100–200.*test\s+0\.9\d+\s+± 0\.0", page.inner_text("#phi"), re.DOTALL)
    assert page.locator("svg[role] .lensed").count() == 3


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_stands_out_from_the_page(visit, scheme):
    def luminance(colour):
        channels = [int(value) / 255 for value in re.findall(r"\d+", colour)[:3]]
        return sum(weight * value**2.2 for weight, value in zip((0.2126, 0.7152, 0.0722), channels))

    page = visit(color_scheme=scheme)
    grounds = page.evaluate("""[...document.querySelectorAll("body, form, select, pre, .name, .ranked")]
        .map((box) => getComputedStyle(box).backgroundColor)""")
    inks = page.evaluate("""[...document.querySelectorAll("p, a, small, td, label, text")]
        .map((text) => getComputedStyle(text)[text.matches("text") ? "fill" : "color"])""")
    for ground in map(luminance, set(grounds)):
        assert (ground < 0.1) == (scheme == "dark")
        for ink in map(luminance, set(inks)):
            assert (max(ink, ground) + 0.05) / (min(ink, ground) + 0.05) > 4.5


def test_without_scripts_every_table_is_there(visit):
    page = visit(java_script_enabled=False)
    assert page.locator("table:visible").count() == page.locator("table").count() > 10
    assert page.locator("#controls").is_hidden()
