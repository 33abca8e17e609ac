import json
import os
import subprocess

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from servers import wait_until
from support import COMMAND, TINY, command, relative_error, variant

import delensbench
from delensbench import InputError, StoreError, resources
from delensbench.baselines.unetpp.config import Config, Record
from delensbench.learning.weights import load_arrays, load_record
from delensbench.workflows.train import load_config

SMALL = {"filters": 2, "batch_size": 56, "rotations": 1, "epochs": 1, "learning_rate": 1e-2, "validation_patches": 70}


def test_the_papers_network_has_the_papers_size():
    from delensbench.baselines.unetpp.network import build_unetpp

    assert build_unetpp(heads=(4,)).count_params() == 9_041_601
    assert load_config("unetpp") == Config()


def test_a_pruned_network_gives_its_heads_output():
    from delensbench.baselines.unetpp.network import build_unetpp, keras, named_weights

    whole, pruned = build_unetpp(filters=2), build_unetpp(filters=2, heads=(2,), seed=1)
    for name, weight in named_weights(pruned).items():
        weight.assign(named_weights(whole)[name])
    patches = np.random.default_rng(0).normal(size=(3, 16, 16, 1)).astype(np.float32)
    np.testing.assert_allclose(keras.tree.flatten(pruned(patches))[0], whole(patches)[1], atol=1e-6)
    assert pruned.count_params() < whole.count_params() / 10


def test_a_linear_start_is_odd_and_nearly_linear():
    from delensbench.baselines.unetpp.network import build_network

    model = build_network(Config(filters=4, start="linear"), 1, (4,)).model
    one, other = gaussian_filter(np.random.default_rng(0).normal(size=(2, 1, 1, 32, 32)), 2, axes=(3, 4))
    np.testing.assert_allclose(model(-one), -model(one), atol=1e-7)
    assert relative_error(model(one) + model(other), model(one + other)) < 0.1


@pytest.fixture(scope="module")
def trained(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    delensbench.train("unetpp", tiny, folder, SMALL | {"fields": ["E"], "epochs": 5, "filters": 6})
    return folder


def test_the_loss_falls_and_the_weights_run(trained, tiny, tmp_path):
    progress = load_record(trained, Record).progress["E"]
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
        delensbench.run("unetpp", tiny, tmp_path / "p")
    with pytest.raises(InputError, match="ships no weights"):
        delensbench.run("unetpp-joint", tiny, tmp_path / "p")


def test_a_config_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "c.toml").write_bytes("# Réseau\r\nfilters = 16\r\noptimizer = 'adam'\r\n".encode("utf-8-sig"))
    assert load_config(tmp_path / "c.toml") == Config(filters=16, optimizer="adam")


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


def test_the_shipped_weights_are_those_of_the_shipped_config():
    folder = resources.BASELINES / "unetpp" / "weights"
    assert load_record(folder, Record).config == load_config("unetpp-small")
    assert sum(path.stat().st_size for path in folder.iterdir()) < 20e6


@pytest.mark.slow
def test_the_shipped_weights_match_the_wiener_filter(tmp_path):
    delensbench.download("lite", tmp_path / "lite", skies="test-000")
    for method in ("unetpp", "wiener"):
        delensbench.run(method, tmp_path / "lite", tmp_path / method)
    network, control = (delensbench.evaluate(tmp_path / "lite", tmp_path / name) for name in ("unetpp", "wiener"))
    for metric, field in (("residual", "T"), ("residual", "E"), ("a_lens", "B")):
        assert network.mean(metric, field) <= 1.02
        assert network.mean("psnr", field) > control.mean("psnr", field) - 0.3
