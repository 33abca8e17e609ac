import shutil

import numpy as np
import pytest
from support import CARD, TINY

import delensbench
from delensbench.benchmark.scores import summarize
from delensbench.leaderboard.entries import read_entry

HOSTILE = ["<script>alert(1)</script>", "../x", "=1+1", "$\\oops$ | [a](javascript:alert(1))"]


@pytest.fixture(scope="session")
def shared_entries(tiny, store, wiener, tmp_path_factory):
    """Methods that remove a known part of the lensing, a control and an oracle."""
    folder = tmp_path_factory.mktemp("board")

    def enter(name, left, fields="TEB", splits="test,ood", extra=""):
        predictions = tmp_path_factory.mktemp("files")
        for sky in store.skies(splits):
            truth = store.sky(sky)
            deconvolved = delensbench.filter_alm(
                truth.observed_alm, 1 / store.layout.skies[sky].instrument.beam(TINY.lmax)
            )
            alm = deconvolved - (1 - left(sky) ** 0.5) * (truth.lensed_alm - truth.unlensed_alm)
            np.save(predictions / f"{sky}.npy", alm[["TEB".index(field) for field in fields]])
        (folder / "card.toml").write_text(CARD.replace('"{}"', "'{}'").format(name) + extra)
        conventions = delensbench.Conventions(columns=",".join(fields))
        return delensbench.submit(tiny, predictions, folder / "card.toml", folder / "entries", conventions)

    oracle = enter("ceiling", lambda sky: 0.1)
    oracle.write_text(oracle.read_text().replace('"role": "method"', '"role": "oracle"'))
    linked = "seconds_per_sky = 30\ncode = 'https://example.org/code'"
    enter("good", lambda sky: 0.27 if sky.endswith("0") else 0.33, extra=linked)
    enter("good too", lambda sky: 0.3 if sky.endswith("0") else 0.31, splits="test")
    enter("only T", lambda sky: 0.2, fields="T")
    for index, name in enumerate(HOSTILE):
        enter(
            name,
            lambda sky, left=0.5 + index / 10: left,
            splits="test",
            extra="code = 'javascript:alert(1)'\nseconds_per_sky = 2",
        )
    delensbench.submit(tiny, wiener, "wiener", folder / "entries")
    return folder / "entries"


@pytest.fixture(scope="session")
def made_up(shared_entries):
    """Makes an entry of `tiny` with any name, time and R or A_lens: one number, or one for each sky."""
    good = read_entry(next(shared_entries.glob("*--good.json")))

    def make(name, left, seconds=None, role="method", version=2, description="A test.", **dataset):
        scores = [
            score.model_copy(update={"value": left(score.sky) if callable(left) else left})
            if score.metric in ("a_lens", "residual")
            else score
            for score in good.evaluation.scores
        ]
        changes = {
            "scores": scores,
            "summary": summarize(scores, good.evaluation.shifts),
            "evaluator_version": version,
            "dataset": good.evaluation.dataset.model_copy(update=dataset),
        }
        card = good.method.model_copy(update={"name": name, "seconds_per_sky": seconds, "description": description})
        return good.model_copy(
            update={"method": card, "role": role, "evaluation": good.evaluation.model_copy(update=changes)}
        )

    return make


@pytest.fixture
def entries(shared_entries, tmp_path):
    return shutil.copytree(shared_entries, tmp_path / "entries")


@pytest.fixture(scope="session")
def site(shared_entries, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    delensbench.build_leaderboard(shared_entries, folder)
    return folder


@pytest.fixture
def hostile_names():
    return HOSTILE
