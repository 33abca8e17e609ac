import csv
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from servers import program

import delensbench
from delensbench import InputError
from delensbench.benchmark.columns import format_summary
from delensbench.leaderboard.entries import write_entry
from delensbench.leaderboard.latex import escape_latex, latex_score

AWKWARD = ["=1+1", '-5 & 50% #1_{a}^b ~ \\input{x} $φ$ <i>|</i> "q" `--`', "[bold]é\x1b[2J\n@x"]


@pytest.fixture(scope="module")
def with_phi(tiny, store, tmp_path_factory):
    """The observed sky, with the true φ."""

    def method(observation):
        sky = next(sky for sky in store.skies() if np.array_equal(store.alm(sky, "observed_alm"), observation.alm))
        return dict(zip("TEB", observation.alm), phi=store.alm(sky, "phi_alm"))

    path = tmp_path_factory.mktemp("predictions") / "mine.zarr"
    delensbench.run(method, tiny, path)
    return path


@pytest.fixture(scope="module")
def awkward(tiny, wiener, with_phi, shared_entries):
    return delensbench.compare(tiny, [with_phi, with_phi, wiener], entries=shared_entries, names=AWKWARD)


def test_the_terminals_table_has_errors_ties_and_phi(cli, tiny, wiener, with_phi, tmp_path):
    twin = shutil.copytree(with_phi, tmp_path / "other/mine.zarr")
    code, output = cli("compare", tiny, wiener, with_phi, twin, "--out", tmp_path / "t.CSV")
    scores = delensbench.evaluate(tiny, with_phi, "test")
    assert code == 0 and "2 test skies" in output and "ρ_φ 100–200" in output and "Source" not in output
    for name in (f"{with_phi.parent.name}/mine", "other/mine"):
        assert re.search(rf"1= +{name} .*\(1=\) {format_summary(scores.find('residual', 'T'))} .* 1\.000 ± ", output)
    assert re.search(r"control +wiener .* – *\n", output)
    with (tmp_path / "t.CSV").open(encoding="utf-8-sig", newline="") as file:
        first, _, control = csv.DictReader(file)
    assert float(first["residual_T"]) == scores.mean("residual", "T") and first["residual_T_rank"] == "1="
    assert float(first["correlation_2_40_phi"]) == pytest.approx(1) and control["correlation_2_40_phi"] == ""
    assert float(first["seconds_per_sky"]) > 0


def test_entries_are_ranked_on_the_same_skies(tiny, npy_folder, entries, made_up):
    old = made_up("old", 0.15, version=1)
    write_entry(old, entries / f"{old.slug}.json")
    found = delensbench.compare(tiny, npy_folder, entries=entries, skies="test-001", metrics="phi,maps")
    header, *lines = found.lines()
    assert [line[:3] for line in lines[:2]] == [["1", "good too", "self-reported"], ["2", "good", "self-reported"]]
    assert ["7", "npy", "local"] in [line[:3] for line in lines] and "old" not in [line[1] for line in lines]
    assert {row.cells[found.columns[-1]].skies for row in found.rows[:2]} == {1} and "One sky" in found.notes[0]
    assert header[3:6] == ["ρ_φ 2–40", "ρ_φ 40–100", "ρ_φ 100–200"] and "PSNR T (dB)" in header


def test_a_shift_is_compared_on_its_own_skies(tiny, wiener, shared_entries):
    found = delensbench.compare(tiny, wiener, entries=shared_entries, shift="more-noise")
    assert found.title.endswith("1 ood sky with the shift more-noise")
    local, entered = (row.cells for row in found.rows if row.entry.method.name == "wiener")
    assert local == entered and "good too" not in found.markdown()


def test_names_stay_text_in_each_format(awkward, tmp_path, capsys):
    from markdown_it import MarkdownIt

    from delensbench.cli.tables import print_comparison

    names = [row.entry.method.name for row in awkward.rows]
    assert {*AWKWARD[:2], "[bold]é?[2J @x"} < set(names)
    print_comparison(awkward)
    printed = capsys.readouterr().out
    assert all(name in printed for name in names) and "\x1b" not in printed

    awkward.write(tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["method"] for row in csv.DictReader(file)] == [re.sub("^[-=]", r"'\g<0>", name) for name in names]

    tokens = MarkdownIt().enable("table").parse(awkward.markdown())
    cells = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for cell in cells for child in cell} == {"text"}
    assert [cell[0].content for cell in cells[9:-1:8]] == names

    body = [line for line in awkward.latex().splitlines() if line.endswith(r" \\")]
    assert [len(re.findall(r"(?<!\\)&", line)) for line in body] == [7] * (len(names) + 1)


@given(st.text("\\{}$&#^_~%-a[]φ"))
def test_latex_keeps_no_special_character(text):
    harmless = r"\\(text(backslash|asciicircum|asciitilde)\{\}|[{}$&#_%])|\$\\phi\$|(?<=-)\{\}(?=-)"
    assert set(re.sub(harmless, "", escape_latex(text))) <= set("-a[]") and "--" not in escape_latex(text)


def test_latex_sets_numbers_as_mathematics():
    cells = ["(1=) -6.7 ± 1.5", "1.000 ± 5e-10", "1.000 ± 0 exactly", "inf", "–"]
    expected = [r"(1=) $-6.7 \pm 1.5$", r"$1.000 \pm 5 \times 10^{-10}$", r"$1.000 \pm 0$ exactly", r"$\infty$", "--"]
    assert list(map(latex_score, cells)) == expected


@pytest.mark.slow
def test_the_latex_compiles_with_no_package(awkward, tmp_path):
    from delensbench.benchmark.columns import chosen_columns

    replace(awkward, columns=chosen_columns(128)).write(tmp_path / "table.tex")
    (tmp_path / "paper.tex").write_text(r"\documentclass{article}\begin{document}\input{table}\end{document}")
    made = subprocess.run([program("pdflatex"), "-interaction=nonstopmode", "paper"], cwd=tmp_path, capture_output=True)
    assert made.returncode == 0, made.stdout.decode(errors="replace")


@pytest.mark.parametrize("suffix", [".csv", ".md", ".tex"])
def test_a_table_replaces_only_an_earlier_table(awkward, tmp_path, suffix):
    path = tmp_path / f"table{suffix}"
    awkward.write(path)
    awkward.write(path)
    written = path.read_bytes()
    for mine in [b"My paper\n" + written] + [written + b"My caption\n"] * (suffix != ".csv"):
        path.write_bytes(mine)
        with pytest.raises(InputError, match="--overwrite"):
            awkward.write(path)
        assert path.read_bytes() == mine
    awkward.write(path, overwrite=True)
    assert path.read_bytes() == written


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--out {tmp}/table.xlsx", ".csv, .md or .tex"),
        ("--out {tmp}/mine.md", "--overwrite"),
        ("{wiener}/", "given 2 times"),
        ("--name a --name b", "for each of the 1"),
        ("{tmp}/nowhere", "not a folder of predictions"),
        ("{tmp}/npy --split ood", "no prediction of ood-000"),
        ("--split test,ood", "one split"),
        ("--skies test-000,ood-000", "are of two"),
        ("--shift more-nose", "no-tensors, more-noise"),
        ("--shift more-noise --split test", "leave --split out"),
        ("--metrics ssim", "delensing, phi, maps"),
        ("--entries {tmp}/npy", "no entry of tiny"),
        ("--entries {tmp}/old", "earlier evaluators"),
    ],
)
def test_a_mistake_is_refused_before_any_scoring(cli, tiny, wiener, npy_folder, made_up, tmp_path, arguments, message):
    (tmp_path / "mine.md").write_text("My notes")
    old = made_up("old", 0.5, version=1)
    write_entry(old, tmp_path / f"old/{old.slug}.json")
    code, output = cli("compare", tiny, wiener, *arguments.format(tmp=tmp_path, wiener=wiener).split())
    assert code == 1 and output.startswith("Error: ") and output.count("\n") == 1 and message in output
