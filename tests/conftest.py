import shutil

import numpy as np
import pytest
from hypothesis import settings
from support import TINY, TINY_SURVEY

import delensbench
from delensbench import cli as command_line
from delensbench.datasets.store import Store

pytest_plugins = ["servers"]
settings.register_profile("seeded", derandomize=True, max_examples=20, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A small real store with every layer. Read-only: `copy` is for tests that change it."""
    path = tmp_path_factory.mktemp("store") / "tiny.zarr"
    delensbench.generate(TINY, path)
    return path


@pytest.fixture(scope="session")
def survey(tmp_path_factory):
    """A small real survey store with every layer. Read-only."""
    path = tmp_path_factory.mktemp("survey") / "survey.zarr"
    delensbench.generate(TINY_SURVEY, path)
    return path


@pytest.fixture
def copy(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "copy.zarr")


@pytest.fixture(scope="session")
def store(tiny):
    return Store.open(tiny)


@pytest.fixture(scope="session")
def wiener(tiny, tmp_path_factory):
    path = tmp_path_factory.mktemp("predictions") / "wiener.zarr"
    delensbench.run("wiener", tiny, path)
    return path


@pytest.fixture
def npy_folder(store, tmp_path):
    """The observed test maps, in the plainest form of a submission."""
    folder = tmp_path / "npy"
    folder.mkdir()
    for sky in store.skies("test"):
        np.save(folder / f"{sky}.npy", delensbench.alm_to_maps(store.alm(sky, "observed_alm"), TINY.nside))
    return folder


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process, and returns its exit code and all that it printed."""

    def call(*arguments):
        with pytest.raises(SystemExit) as stop:
            command_line.main(list(map(str, arguments)))
        return stop.value.code, "".join(capsys.readouterr())

    return call
