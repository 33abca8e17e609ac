"""Commands that write one file replace only their own earlier output."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import digests

import delensbench
from delensbench import InputError
from delensbench.benchmark import plots
from delensbench.leaderboard import entries, submitting


def test_scores_replace_only_scores(cli, copy, wiener, tmp_path):
    def evaluate(path, *options):
        return cli("evaluate", copy, wiener, "--skies", "test-000", "--json", path, *options)

    before = digests(copy)
    (tmp_path / "link.json").symlink_to(copy / "manifest.json")
    (tmp_path / "notes.json").write_text("[1]")
    for path in (copy / "manifest.json", copy / "test/phi_alm/c/0/0", tmp_path / "link.json", tmp_path / "notes.json"):
        code, output = evaluate(path)
        assert code == 1 and "--overwrite" in output and "A_lens" not in output
    assert digests(copy) == before
    assert evaluate(tmp_path / "notes.json", "--overwrite")[0] == evaluate(tmp_path / "notes.json")[0] == 0


@pytest.mark.parametrize("suffix", ["png", "pdf", "svg", "eps", "JPG", "tiff", "webp"])
def test_a_plot_replaces_only_an_earlier_plot_of_its_name(tiny, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(plots, "_draw_spectra", lambda figure, *_: figure.set_size_inches(2, 1))
    ours, theirs = tmp_path / f"figure.{suffix}", tmp_path / f"thesis.{suffix}"
    for _ in range(2):
        delensbench.plot("spectra", tiny, ours)
    shutil.copy(ours, theirs)
    with pytest.raises(InputError, match="--overwrite"):
        delensbench.plot("spectra", tiny, theirs)
    assert theirs.read_bytes() == ours.read_bytes()
    delensbench.plot("spectra", tiny, theirs, overwrite=True)
    assert theirs.read_bytes() != ours.read_bytes()


def test_of_two_simultaneous_submissions_one_is_refused(tiny, wiener, tmp_path, monkeypatch):
    scores, both_scored = delensbench.evaluate(tiny, wiener), threading.Barrier(2, timeout=60)
    monkeypatch.setattr(submitting, "evaluate", lambda *_: (both_scored.wait(), scores)[1])
    with ThreadPoolExecutor(2) as pool:
        attempts = [pool.submit(delensbench.submit, tiny, wiener, "wiener", tmp_path) for _ in range(2)]
    (refusal,) = [attempt.exception() for attempt in attempts if attempt.exception()]
    (entry,) = tmp_path.iterdir()
    assert "--replace" in str(refusal) and entries.read_entry(entry).evaluation.scores == scores.scores
