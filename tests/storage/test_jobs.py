import os
import subprocess
import sys
import threading
import time
from functools import partial
from unittest.mock import Mock

import pytest
from servers import two_workers

from delensbench.sky.threads import pooled_thread_count, thread_count, use_threads
from delensbench.storage.jobs import Job, Task


def test_tasks_share_the_cores_and_pool_them_for_work_done_one_at_a_time():
    tasks = {str(number): Task(lambda: (thread_count(), pooled_thread_count())) for number in range(4)}
    with use_threads(8):
        assert set(Job("Counting", tasks).run().values()) == {(2, 8)}


@pytest.mark.parametrize("failure", [KeyError, KeyboardInterrupt])
def test_no_local_task_runs_on_after_a_job_has_stopped(failure):
    began, ended = threading.Event(), threading.Event()

    def slow():
        began.set()
        time.sleep(0.2)
        ended.set()

    with pytest.raises(failure):
        Job("Failing", {"slow": Task(slow), "quick": Task(began.wait)}, workers=2).run(None, Mock(side_effect=failure))
    assert ended.is_set()


@pytest.mark.slow
def test_no_cluster_task_runs_on_after_another_has_failed(tmp_path):
    def work(number):
        try:
            (tmp_path / "first").touch(exist_ok=False)
        except FileExistsError:
            (tmp_path / f"began-{number}").touch()
            time.sleep(2)
            (tmp_path / f"ended-{number}").touch()
            return
        while not any(tmp_path.glob("began-*")):
            time.sleep(0.01)
        raise KeyError

    tasks = {str(number): Task(partial(work, number)) for number in range(12)}
    with two_workers() as cluster:
        with pytest.raises(KeyError):
            Job("Failing", tasks).run(cluster.scheduler_address)
        then = set(tmp_path.iterdir())
        time.sleep(2.5)
    assert set(tmp_path.iterdir()) == then
    assert 1 <= len(list(tmp_path.glob("ended-*"))) == len(list(tmp_path.glob("began-*"))) < 11


@pytest.mark.parametrize(
    "limits", [{"OMP_NUM_THREADS": "1"}, {"OMP_NUM_THREADS": "0"}, {"OMP_NUM_THREADS": "1", "DUCC0_NUM_THREADS": "2"}]
)
def test_the_thread_count_is_what_ducc0_will_use(limits):
    script = "import ducc0; from delensbench.sky.threads import *; "
    script += "assert thread_count() == min(CPU_COUNT, ducc0.misc.thread_pool_size())"
    assert subprocess.run([sys.executable, "-c", script], env=os.environ | limits).returncode == 0
