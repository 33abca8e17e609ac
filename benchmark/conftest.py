"""The speed suite. Each job is timed beside its peer in one run, and the table is printed at the end."""

import json
import subprocess
from pathlib import Path

import healpy as hp
import numpy as np
import pytest
from support import COMMAND
from timing import SIZES, SURVEY_SIZES, Timer, markdown_table, merged

import delensbench
from delensbench.datasets.store import Store

UNTUNED = """
name = "untuned"
nside = 1024
lmax = 2048
instrument = { beam_fwhm = 5, noise_t = 3, noise_p = 4.2 }
"""
UNTUNED_SURVEY = """
name = "untuned-survey"
nside = 512
lmax = 1024
instrument = { beam_fwhm = 10, noise_t = 2.5, noise_p = 3.5 }
survey = { hits = "hits.fits", holes = 150, knee_t = 800, knee_p = 100 }
"""
RESULTS = pytest.StashKey[dict]()


def pytest_addoption(parser):
    parser.addoption("--size", default="lite", choices=SIZES)
    parser.addoption("--data", type=Path, help="a folder in which to keep the generated skies between runs")
    parser.addoption("--results", type=Path, help="a JSON file that gathers the timings of several runs")


def pytest_configure(config):
    config.stash[RESULTS] = {}


def pytest_collection_modifyitems(config, items):
    if config.getoption("--size") in SURVEY_SIZES:
        for item in items:
            if item.path.name not in ("test_baselines.py", "test_commands.py"):
                item.add_marker(pytest.mark.skip("its peer needs a full sky"))


def pytest_terminal_summary(terminalreporter, config):
    results = config.stash[RESULTS]
    if path := config.getoption("--results"):
        results = merged(json.loads(path.read_text()) if path.exists() else {}, results)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(results, indent=1))
    terminalreporter.section("against the peer")
    terminalreporter.write_line(markdown_table(results))


def as_typed(value):
    return ",".join(map(str, value)) if isinstance(value, tuple) else value


def command(*arguments):
    subprocess.run([*COMMAND, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


@pytest.fixture(scope="session")
def cli():
    return command


def write_hits_off_the_pole(path):
    """A disc 30° in radius at latitude −40°, a third as deep at its edge."""
    centre = hp.ang2vec(30, -40, lonlat=True)
    radius = np.degrees(np.arccos(centre @ hp.pix2vec(512, np.arange(12 * 512**2)))) / 30
    hp.write_map(path, np.where(radius < 1, 1 - 2 / 3 * radius**2, 0), dtype=np.float32)


@pytest.fixture(scope="session")
def recipe_path(request, tmp_path_factory):
    """Or the name of a shipped recipe."""
    size, path = request.config.getoption("--size"), tmp_path_factory.mktemp("recipe") / "recipe.toml"
    if not size.startswith("untuned"):
        return size
    path.write_text(UNTUNED_SURVEY if size in SURVEY_SIZES else UNTUNED)
    write_hits_off_the_pole(path.with_name("hits.fits"))
    return path


@pytest.fixture(scope="session")
def recipe(recipe_path):
    return delensbench.load_recipe(recipe_path)


@pytest.fixture(scope="session")
def store_with(request, recipe, recipe_path, tmp_path_factory):
    """Gives the path of the suite's store, once it has the alm of these skies."""
    path = (request.config.getoption("--data") or tmp_path_factory.mktemp("data")) / f"{recipe.name}.zarr"

    def generate(*skies):
        command("generate", recipe_path, path, "--skies", ",".join(skies), "--layers", "alm")
        return path

    return generate


@pytest.fixture(scope="session")
def path(recipe, store_with):
    """A store with the six test skies, and one train and one val sky."""
    return store_with(*recipe.sky_names("test"), "train-000", "val-000")


@pytest.fixture(scope="session")
def store(path):
    return Store.open(path)


@pytest.fixture
def once(recipe):
    if recipe.name != "lite":
        pytest.skip("it does not depend on the size")


@pytest.fixture
def timer(benchmark, request):
    return Timer(benchmark, request.config.stash[RESULTS], request.config.getoption("--size"))


@pytest.fixture(params=["api", "cli"])
def both_ways(request, timer):
    """Times a command, or the public function of the same name, given the same arguments and options."""

    def call(job, name, *arguments, function=None, scale=1, **options):
        if request.param == "api":
            function = getattr(delensbench, function or name)
            timer(job, "api", lambda: function(*arguments, **options), scale=scale)
        else:
            flags = [f"--set={key}={json.dumps(value)}" for key, value in options.pop("settings", {}).items()]
            flags += [f"--{key}={as_typed(value)}" for key, value in options.items()]
            timer(job, "cli", command, *name.split(), *arguments, *flags, scale=scale)

    return call
