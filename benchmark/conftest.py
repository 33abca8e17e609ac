"""The speed suite. Each job is timed beside its peer in one run, and the ratios are printed at the end."""

import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import pytest

import delensbench
from delensbench.datasets.store import Store

UNTUNED = {"name": "untuned", "nside": 1024, "lmax": 2048, "instrument": {"beam_fwhm": 5, "noise_t": 3, "noise_p": 4.2}}
REPORT = []


def pytest_addoption(parser):
    parser.addoption("--size", default="lite", choices=["lite", "paper", "untuned"])
    parser.addoption("--data", type=Path, help="a folder in which to keep the generated skies between runs")


@pytest.fixture(scope="session")
def recipe(request):
    size = request.config.getoption("--size")
    return delensbench.Recipe(**UNTUNED) if size == "untuned" else delensbench.load_recipe(size)


@pytest.fixture(scope="session")
def path(request, recipe, tmp_path_factory):
    """A store with the alm of test-000."""
    path = (request.config.getoption("--data") or tmp_path_factory.mktemp("data")) / f"{recipe.name}.zarr"
    command("generate", recipe_file(recipe, path.parent), path, "--skies", "test-000", "--layers", "alm")
    return path


@pytest.fixture(scope="session")
def store(path):
    return Store.open(path)


def recipe_file(recipe, folder):
    from support import write_recipe

    return write_recipe(recipe, folder / f"{recipe.name}.toml")


def command(*arguments):
    subprocess.run([sys.executable, "-m", "delensbench", *map(str, arguments)], check=True, capture_output=True)


class PeakMemory:
    """Samples the resident memory of this process, or of its children if it has any."""

    def __enter__(self):
        self._own, self._children, self._done = 0, 0, threading.Event()
        self._servers = set(psutil.Process().children(recursive=True))
        self._thread = threading.Thread(target=self._watch)
        self._thread.start()
        return self

    def _watch(self):
        own = psutil.Process()
        while not self._done.wait(0.05):
            try:
                children = sum(child.memory_info().rss for child in set(own.children(recursive=True)) - self._servers)
                self._own, self._children = max(self._own, own.memory_info().rss), max(self._children, children)
            except psutil.NoSuchProcess:
                continue

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()
        self.gigabytes = (self._children or self._own) / 1e9


@dataclass
class Timer:
    benchmark: object
    seconds: float = 0
    notes: dict = field(default_factory=dict)

    def __call__(self, group, function, *arguments, scale=1):
        """Time one call. `scale` is how many such calls make the whole job."""
        self.benchmark.group = group
        with PeakMemory() as memory:
            start = time.perf_counter()
            result = self.benchmark.pedantic(function, arguments, rounds=1)
            self.seconds = scale * (time.perf_counter() - start)
        self.notes["GB"] = round(memory.gigabytes, 2)
        self.benchmark.extra_info = self.notes
        REPORT.append((group, self.benchmark.name.removeprefix("test_"), self))
        return result


@pytest.fixture
def timer(benchmark):
    return Timer(benchmark)


@pytest.fixture
def cli():
    return command


@pytest.fixture
def recipe_path(recipe, tmp_path):
    return recipe_file(recipe, tmp_path)


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("against the peer")
    peers = {group: timer.seconds for group, name, timer in REPORT if "peer" in name}
    for group, name, timer in REPORT:
        ratio = f"{peers[group] / timer.seconds:6.1f}×" if group in peers else " " * 7
        notes = ", ".join(f"{key} {value}" for key, value in timer.notes.items())
        terminalreporter.write_line(f"{group:12} {name:42} {timer.seconds:8.2f} s {ratio}  {notes}")
