"""Predictions belong to the code that made them."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import CARD, COMMAND

import delensbench
from delensbench import InputError, StoreError
from delensbench.baselines.registry import builtin_method
from delensbench.benchmark import running
from delensbench.benchmark.digest import code_digest
from delensbench.benchmark.method import Method

# Only a noisier ood sky reaches each of the things that the tests change.
METHOD = """
import json
from pathlib import Path
import numpy as np
import helper

TABLE = json.loads(Path(__file__).with_name("table.json").read_text())

def f(observation, weights=None):
    if observation.instrument.noise_t < 2:
        return observation.alm * helper.GAIN
    from package import lazy
    gain = 1.0 * helper.noisy() * lazy.gain() * np.load(Path(__file__).parent / "data" / "w.npy") * TABLE["gain"]
    return observation.alm * gain * (np.load(weights) if weights else 1)
"""


def write_project(folder, gain=1.0):
    for name in ("package", "data"):
        (folder / name).mkdir(parents=True)
    (folder / "m.py").write_text(METHOD)
    (folder / "helper.py").write_text(f"GAIN = {gain}\ndef noisy():\n    return 1.0\n")
    (folder / "package/__init__.py").write_text("")
    (folder / "package/lazy.py").write_text("from .inner import gain\n")
    (folder / "package/inner.py").write_text("def gain():\n    return 1.0\n")
    (folder / "table.json").write_text('{"gain": 1.0}')
    for name in ("data/w.npy", "chosen.npy"):
        np.save(folder / name, 1.0)
    return f"{folder / 'm.py'}:f"


def edit(path):
    if path.suffix == ".npy":
        np.save(path, 0.9)
    else:
        path.write_text(path.read_text().replace("1.0", "0.9").replace("GAIN = 0.9", "GAIN = 1.0"))


def checksums(store, predictions):
    return delensbench.evaluate(store, predictions).checksums


@pytest.mark.parametrize("name", ["m.py", "helper.py", "package/inner.py", "data/w.npy", "table.json", "chosen.npy"])
def test_a_change_that_only_ood_skies_reach_is_noticed(tiny, tmp_path, name):
    method, out = write_project(tmp_path / "a"), tmp_path / "p"
    options = {"settings": {"weights": str(tmp_path / "a/chosen.npy")}}
    delensbench.run(method, tiny, out, splits="test", **options)
    delensbench.run(method, tiny, out, **options)
    before = checksums(tiny, out)
    edit(tmp_path / "a" / name)
    with pytest.raises(StoreError, match=r"before a change to .*--replace"):
        delensbench.run(method, tiny, out, **options)
    with pytest.raises(StoreError, match="before a change to"):
        delensbench.run(method, tiny, tmp_path / "rescaled", rescale_from=out, **options)
    assert checksums(tiny, out) == before
    delensbench.run(method, tiny, out, replace=True, **options)
    assert [sky for sky, digest in checksums(tiny, out).items() if digest != before[sky]] == ["ood-001"]


def test_a_project_that_has_moved_resumes_in_another_process(tiny, tmp_path, cli):
    delensbench.run(write_project(tmp_path / "a"), tiny, tmp_path / "p", splits="test")
    shutil.move(tmp_path / "a", tmp_path / "b")
    finished = subprocess.run([*COMMAND, "run", "b/m.py:f", tiny, "p"], cwd=tmp_path, capture_output=True, text=True)
    assert "2 of 4 skies to run" in finished.stderr and finished.returncode == 0


def test_each_method_gets_its_own_helper(tiny, tmp_path, monkeypatch):
    methods = [write_project(tmp_path / name, gain) for name, gain in (("a", 1.0), ("b", 0.5))]
    monkeypatch.syspath_prepend(tmp_path / "a")
    monkeypatch.delitem(sys.modules, "helper", raising=False)
    own, path = __import__("helper"), sys.path.copy()
    for name, method in zip("ab", methods):
        delensbench.run(method, tiny, tmp_path / f"{name}.zarr", skies="test-000")
    a, b = (delensbench.evaluate(tiny, tmp_path / f"{name}.zarr", skies="test-000").spectra.values for name in "ab")
    np.testing.assert_allclose(b["T"]["prediction"], 0.25 * np.array(a["T"]["prediction"]), rtol=1e-5)
    assert sys.modules.pop("helper") is own and sys.path == path


def test_a_function_with_no_file_is_known_by_its_code_and_what_it_holds():
    def digest(source):
        namespace = {"__name__": "__main__", "np": np, "delensbench": delensbench}
        exec(compile(source, "<cell>", "exec"), namespace)
        return code_digest(Method(namespace["f"], "f"))

    source = """
class Net:
    def __init__(self): self.layers = {"a": np.ones(3)}
    def __call__(self, x): return x * self.layers["a"][0] + 5
def make(cut, net=Net()):
    return delensbench.patch_method(lambda x: net(x) if x.size > cut else helper(x))
def helper(x): return 7 * x
f = make(10)
"""
    changes = [("ones(3)", "zeros(3)"), ("+ 5", "+ 6"), ("make(10)", "make(11)"), ("7 * x", "8 * x")]
    assert len({digest(source), *(digest(source.replace(*change)) for change in changes)}) == 5
    assert digest(source) == digest(f"# moved down\nunrelated = 1\n{source}")


@pytest.mark.slow
def test_a_file_that_no_digest_sees_is_caught_by_repeating_a_sky(tiny, tmp_path, monkeypatch):
    def method(observation):
        return observation.alm * float(os.getenv("GAIN"))

    monkeypatch.setenv("GAIN", "1")
    delensbench.run(method, tiny, tmp_path / "p", splits="test")
    monkeypatch.setenv("GAIN", "0.9")
    for target, options in (("p", {}), ("rescaled", {"rescale_from": tmp_path / "p", "splits": "test"})):
        with pytest.raises(StoreError, match="no longer gives"):
            delensbench.run(method, tiny, tmp_path / target, **options)
    delensbench.run(method, tiny, tmp_path / "p", replace=True)
    delensbench.run(method, tiny, tmp_path / "fresh")
    assert checksums(tiny, tmp_path / "p") == checksums(tiny, tmp_path / "fresh")


def test_an_edit_to_a_builtin_is_noticed_and_one_elsewhere_is_not(tmp_path):
    root = Path(delensbench.__file__).parents[2]
    shutil.copytree(root / "src", tmp_path / "src")
    script = (
        "from delensbench.baselines.registry import builtin_method as b;"
        "from delensbench.benchmark.digest import code_digest as d; print(d(b('qe')), d(b('wiener')))"
    )
    for name in ("solver/wiener.py", "leaderboard/site.py"):
        with (tmp_path / "src/delensbench" / name).open("a") as file:
            file.write("EDITED = True\n")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "src")}
    qe, wiener = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).split()
    assert qe != code_digest(builtin_method("qe")) and wiener == code_digest(builtin_method("wiener"))


def test_shipped_weights_are_part_of_their_method(tmp_path):
    shipped = builtin_method("unetpp")
    copy = replace(shipped, files=(shutil.copytree(shipped.files[0], tmp_path / "weights"),))
    assert code_digest(copy) == code_digest(shipped)
    (tmp_path / "weights/T.npz").write_bytes(b"other")
    assert code_digest(copy) != code_digest(shipped)


def test_a_builtins_name_is_kept_for_its_own_predictions(tiny, wiener, npy_folder, tmp_path):
    (tmp_path / "card.toml").write_text(CARD.format("Iterative"))
    for predictions, card in ((wiener, "iterative"), (wiener, tmp_path / "card.toml"), (npy_folder, "qe")):
        with pytest.raises(InputError, match="is kept for the predictions of"):
            delensbench.submit(tiny, predictions, card, tmp_path / "entries")
    stale = shutil.copytree(wiener, tmp_path / "stale")
    manifest = json.loads((stale / "manifest.json").read_text())
    manifest["header"]["method"]["code_digest"] = "0" * 64
    (stale / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="other code than this delensbench's wiener"):
        delensbench.submit(tiny, stale, "wiener", tmp_path / "entries")

    path = delensbench.submit(tiny, wiener, "wiener", tmp_path / "entries")
    renamed = path.with_name(path.name.replace("wiener", "iterative"))
    renamed.write_text(path.read_text().replace('"name": "wiener"', '"name": "iterative"'))
    (problem,) = delensbench.check_leaderboard(tmp_path / "entries")
    assert "does not record a run of that method" in problem


def test_secrets_in_settings_stay_out_of_the_predictions(tiny, tmp_path):
    settings = {"api_token": "hunter2hunter2", "folders": ["/home/someone/w"]}
    delensbench.run(lambda observation, **_: observation.alm, tiny, tmp_path, skies=1, settings=settings)
    written = (tmp_path / "manifest.json").read_text() + (tmp_path / "zarr.json").read_text()
    assert "hunter2" not in written and "someone" not in written


def test_phi_alone_is_completed_again_when_the_solver_changes(tiny, tmp_path, monkeypatch, cli):
    (tmp_path / "m.py").write_text("def f(observation):\n    return {'phi': 0 * observation.alm[0]}\n")
    arguments = ["run", f"{tmp_path}/m.py:f", tiny, tmp_path / "p", "--skies", "test-000"]
    assert "1 of 1 skies" in cli(*arguments)[1] and "0 of 1 skies" in cli(*arguments)[1]
    monkeypatch.setattr(running, "solver_digest", lambda: "another")
    assert "1 of 1 skies" in cli(*arguments)[1]
