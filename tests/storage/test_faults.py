"""Real processes, really killed."""

import errno
import os
import random
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from servers import faulty_server, two_workers, wait_until
from support import COMMAND, TINY, digests, write_recipe

import delensbench
from delensbench import StoreError
from delensbench.datasets import generation
from delensbench.storage.archive import read_manifest
from delensbench.storage.location import locate
from delensbench.transfer import downloading

KILLS = 20


def finished_files(path):
    manifest = read_manifest(locate(path))
    units = [unit for name, unit in manifest.units.items() if name != "metadata"] if manifest else []
    return {file: (path / file).stat().st_mtime_ns for unit in units for file in unit.files}


def data_digests(path):
    """Without the manifest, in which a run records its times."""
    return {name: digest for name, digest in digests(path).items() if name != "manifest.json"}


@pytest.mark.slow
@pytest.mark.parametrize("job", ["generate", "materialize", "run", "download"])
def test_kill_9_at_seeded_moments(job, tiny, tmp_path):
    target, start = tmp_path / "target", tmp_path / "start"
    start.mkdir()
    if job == "materialize":
        delensbench.download(tiny, start)
    with faulty_server(tiny, delay=0.02) as server:
        arguments, resume = {
            "generate": ([write_recipe(TINY, tmp_path / "r.toml"), target], lambda: delensbench.generate(TINY, target)),
            "materialize": ([target], lambda: delensbench.materialize(target)),
            "run": (["wiener", tiny, target], lambda: delensbench.run("wiener", tiny, target)),
            "download": (
                [server.url, target, "--layers", "alm,maps,patches"],
                lambda: delensbench.download(server.url, target, layers="alm,maps,patches"),
            ),
        }[job]

        def launch():
            shutil.rmtree(target, ignore_errors=True)
            shutil.copytree(start, target, ignore=shutil.ignore_patterns(".writer.lock"))
            process = subprocess.Popen([*COMMAND, job, *map(str, arguments)], stderr=subprocess.DEVNULL)
            wait_until((target / ".writer.lock").exists)
            return process

        process = launch()
        began = time.time()
        assert process.wait() == 0
        duration, expected = (target / "manifest.json").stat().st_mtime - began, data_digests(target)

        rng, interrupted = random.Random(job), 0
        for _ in range(KILLS):
            process = launch()
            time.sleep(rng.uniform(0, duration))
            process.kill()
            process.wait()
            kept = finished_files(target)
            try:
                delensbench.evaluate(tiny, target) if job == "run" else delensbench.open_dataset(target, "test")
                # A kill during the very first write leaves the old store, and a temporary file that a rerun removes.
                whole = {name: digest for name, digest in data_digests(target).items() if not name.endswith(".partial")}
                assert whole in (expected, data_digests(start))
            except delensbench.DelensbenchError:
                interrupted += 1
            resume()
            assert data_digests(target) == expected
            assert kept.items() <= finished_files(target).items()
    assert interrupted


@pytest.mark.slow
def test_a_worker_killed_mid_sky_changes_nothing(tiny, tmp_path):
    import distributed

    with two_workers() as cluster, distributed.Client(cluster) as client, ThreadPoolExecutor(1) as pool:
        process_ids = client.run(os.getpid)
        job = pool.submit(delensbench.generate, TINY, tmp_path, scheduler=cluster.scheduler_address)
        busy = wait_until(lambda: [worker for worker, tasks in client.processing().items() if tasks])
        time.sleep(0.5)
        assert not job.done()
        os.kill(process_ids[busy[0]], signal.SIGKILL)
        job.result(timeout=300)
    assert digests(tmp_path) == digests(tiny)


@pytest.mark.slow
def test_two_writers_started_together_leave_a_sound_store(tiny, tmp_path):
    arguments = [*COMMAND, "generate", write_recipe(TINY, tmp_path / "r.toml"), tmp_path / "s"]
    writers = [subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) for _ in range(2)]
    results = [(writer.communicate()[1], writer.returncode) for writer in writers]
    assert all(code == 0 or "another process is writing" in message for message, code in results)
    assert digests(tmp_path / "s") == digests(tiny)


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=70m", "tmpfs", folder], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("module", [generation, downloading])
def test_a_disk_that_fills_up_mid_job(tiny, small_disk, monkeypatch, module):
    def make():
        if module is generation:
            return delensbench.generate(TINY, small_disk / "s")
        with faulty_server(tiny) as server:
            delensbench.download(server.url, small_disk / "s", layers="alm,maps,patches")

    def fill_then_check(*arguments, check=generation.require_room):
        check(*arguments)
        (small_disk / "other").write_bytes(bytes(60 << 20))

    with monkeypatch.context() as patch, pytest.raises(StoreError, match=r"No space left.*free some space"):
        patch.setattr(module, "require_room", fill_then_check)
        make()
    kept = finished_files(small_disk / "s")
    (small_disk / "other").unlink()
    make()
    assert kept and kept.items() <= finished_files(small_disk / "s").items()
    assert digests(small_disk / "s") == digests(tiny)


def test_a_failed_write_leaves_the_old_file_and_no_debris(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    locate(tmp_path).write("file", [b"old"])
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StoreError, match="free some space"):
        locate(tmp_path).write("file", [b"new"], durable=True)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"file": b"old"}
