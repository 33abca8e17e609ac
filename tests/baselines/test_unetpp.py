import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from servers import wait_until
from support import COMMAND, TINY, command, variant

import delensbench
from delensbench import InputError, StoreError, resources
from delensbench.baselines.unetpp.config import Config, load_config
from delensbench.baselines.unetpp.weights import load_arrays, load_record

SMALL = {"filters": 2, "batch_size": 56, "rotations": 1, "epochs": 1, "learning_rate": 1e-2, "validation_patches": 70}


def test_the_papers_network_has_the_papers_size():
    from delensbench.baselines.unetpp.network import build_unetpp

    assert build_unetpp(heads=(4,)).count_params() == 9_041_601
    assert load_config("unetpp") == Config()


def test_a_pruned_network_gives_its_heads_output():
    from delensbench.baselines.unetpp.network import build_unetpp, named_weights

    whole, pruned = build_unetpp(filters=2), build_unetpp(filters=2, heads=(2,), seed=1)
    for name, weight in named_weights(pruned).items():
        weight.assign(named_weights(whole)[name])
    patches = np.random.default_rng(0).normal(size=(3, 1, 16, 16)).astype(np.float32)
    np.testing.assert_allclose(pruned(patches)[:, 0], whole(patches)[:, 1], atol=1e-6)
    assert pruned.count_params() < whole.count_params() / 10


@pytest.fixture(scope="module")
def trained(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    delensbench.train("unetpp", tiny, folder, SMALL | {"fields": ["E"], "epochs": 5, "filters": 6})
    return folder


def test_the_loss_falls_and_the_weights_run(trained, tiny, tmp_path):
    progress = load_record(trained).progress["E"]
    assert [step for step, _ in progress.validation] == [6, 12, 18, 24, 30]  # 384 patches make 6 whole batches
    assert progress.losses[-1][1] < 0.8 * progress.losses[0][1]
    assert progress.validation[-1][1] < progress.validation[0][1]
    assert (trained / "loss.png").stat().st_size
    delensbench.run("unetpp", tiny, tmp_path, skies="test-000", settings={"weights": trained, "rotations": 2})
    assert delensbench.evaluate(tiny, tmp_path, skies="test-000").mean("ssim", "E") > 0.5


@pytest.mark.slow
def test_a_network_owes_nothing_to_the_one_trained_before_it(tiny, tmp_path):
    for fields in ("E", "TE"):
        delensbench.train("unetpp", tiny, tmp_path / fields, SMALL | {"fields": list(fields)})
    alone, second = (load_arrays(tmp_path / fields / "E.npz") for fields in ("E", "TE"))
    for name in alone:
        np.testing.assert_allclose(second[name], alone[name], rtol=1e-4, atol=1e-6)


def test_mistakes_are_refused(trained, tiny, tmp_path):
    for key in ("train_split", "validation_split"):
        for split in ("test", "ood"):
            with pytest.raises(InputError, match="never test or ood"):
                delensbench.train("unetpp", tiny, tmp_path / "r", {key: split})
    with pytest.raises(StoreError, match="another filters"):
        delensbench.train("unetpp", tiny, trained, SMALL | {"fields": ["E"], "filters": 4})
    with pytest.raises(StoreError, match="not a training run"):
        delensbench.train("unetpp", tiny, tiny)
    delensbench.generate(variant(TINY, nside=128), tmp_path / "finer", skies="test-000", layers="alm")
    with pytest.raises(InputError, match="cannot be used at nside 128"):
        delensbench.run("unetpp", tmp_path / "finer", tmp_path / "p", settings={"weights": trained})
    with pytest.raises(InputError, match="trained on lite"):
        delensbench.run("unetpp-joint", tiny, tmp_path / "p")


def test_a_gpu_that_the_backend_cannot_use_is_named(tmp_path, monkeypatch):
    from delensbench.baselines.unetpp import backend

    monkeypatch.setattr(backend, "on_gpu", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert backend.unused_gpu_warning() is None
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Some Card (UUID: GPU-1)'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert "(GPU 0: Some Card)" in backend.unused_gpu_warning() and "-cuda]" in backend.unused_gpu_warning()


def test_a_config_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "c.toml").write_bytes("# Réseau\r\nfilters = 16\r\noptimizer = 'adam'\r\n".encode("utf-8-sig"))
    assert load_config(tmp_path / "c.toml") == Config(filters=16, optimizer="adam")


@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_a_step_on_two_devices_equals_the_step_on_one(backend):
    environment = os.environ | {"KERAS_BACKEND": backend, "XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
    script = Path(__file__).with_name("two_devices.py")
    finished = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr[-3000:]


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "precision"), [("tensorflow", "auto"), ("jax", "auto"), ("jax", "mixed_float16")])
def test_a_killed_run_resumes_to_the_same_weights(tiny, tmp_path, backend, precision):
    environment = os.environ | {"KERAS_BACKEND": backend, "XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
    config = SMALL | {"fields": ["T"], "epochs": 8, "precision": precision}
    settings = [f"--set={key}={json.dumps(value)}" for key, value in config.items()]
    assert command("train", "unetpp", tiny, tmp_path / "whole", *settings, env=environment).returncode == 0
    arguments = ["train", "unetpp", tiny, tmp_path / "killed", *settings]
    with subprocess.Popen([*COMMAND, *arguments], env=environment) as process:
        wait_until((tmp_path / "killed/checkpoints/T.npz").exists, 300)
        process.kill()
    assert json.loads(str(load_arrays(tmp_path / "killed/checkpoints/T.npz")["progress"]))["steps"] < 48
    assert command(*arguments, env=environment).returncode == 0
    whole, resumed = (load_arrays(tmp_path / name / "checkpoints/T.npz") for name in ("whole", "killed"))
    assert any(name.startswith("optimizer") for name in whole)
    for name in whole.keys() - {"progress"}:
        np.testing.assert_allclose(resumed[name], whole[name], rtol=1e-4, atol=1e-6)


@pytest.mark.slow
def test_the_network_per_rotation_protocol_reaches_the_ensemble(tiny, tmp_path):
    settings = SMALL | {"fields": ["T"], "rotations": 2, "network_per_rotation": True, "deep_supervision": False}
    delensbench.train("unetpp", tiny, tmp_path / "run", settings | {"precision": "mixed_float16", "xla": True})

    def predict(name, rotations):
        options = {"weights": tmp_path / "run", "rotations": rotations}
        delensbench.run("unetpp", tiny, tmp_path / name, skies="test-000", settings=options)
        return delensbench.evaluate(tiny, tmp_path / name, skies="test-000").checksums

    one, two = predict("one", 1), predict("two", 2)
    (tmp_path / "run/T-1.npz").write_bytes((tmp_path / "run/T-0.npz").read_bytes())
    assert predict("one again", 1) == one != two != predict("two again", 2)
    with pytest.raises(InputError, match="networks for 2 rotations"):
        predict("three", 3)


@pytest.mark.slow
@pytest.mark.parametrize("inputs", ["filtered", "quadratic"])
def test_the_joint_network_trains_within_its_time_budget(tiny, tmp_path, inputs):
    settings = SMALL | {"inputs": inputs, "epochs": 10**6, "minutes": 0.01}
    record = delensbench.train("unetpp-joint", tiny, tmp_path / "run", settings)
    assert [step for step, _ in record.progress["TEB"].validation] == [record.progress["TEB"].steps]
    delensbench.run("unetpp-joint", tiny, tmp_path / "p", skies="test-000", settings={"weights": tmp_path / "run"})
    assert delensbench.evaluate(tiny, tmp_path / "p", skies="test-000").mean("ssim", "T") > 0.9


def test_the_shipped_weights_reproduce_their_recorded_score(tmp_path):
    folder = resources.BASELINES / "unetpp-joint"
    assert sum(path.stat().st_size for path in (folder / "weights").iterdir()) < 10e6
    recorded = json.loads((folder / "reference.json").read_text())
    delensbench.download("lite", tmp_path / "lite", skies=recorded["sky"])
    delensbench.run("unetpp-joint", tmp_path / "lite", tmp_path / "p", settings=recorded["settings"])
    evaluation = delensbench.evaluate(tmp_path / "lite", tmp_path / "p")
    found = {f"{score.metric} {score.field}": score.value for score in evaluation.scores}
    assert found == pytest.approx(recorded["scores"], rel=1e-3)
