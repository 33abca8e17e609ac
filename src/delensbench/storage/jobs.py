"""Running a job's tasks as a dask graph, on this machine or on a cluster."""

import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import psutil
from threadpoolctl import threadpool_limits

from delensbench.errors import DelensbenchError, InputError
from delensbench.log import log
from delensbench.redaction import without_credentials
from delensbench.sky.threads import thread_count, use_threads
from delensbench.storage.interrupts import exits_on_interrupt
from delensbench.storage.location import format_size

_CONNECT_SECONDS = 10
_USABLE_MEMORY = 0.8
_LOG_SECONDS = 5
_POLL_SECONDS = 0.2

_stopped_jobs: set[str] = set()  # in a cluster's worker: the jobs of which no more tasks may begin


def require_memory(needed: float) -> float:
    """Refuse a task that this process could never hold.

    Parameters
    ----------
    needed
        The task's peak memory, in bytes.

    Returns
    -------
    The bytes that the machine, its container, a batch job and `ulimit -v` all allow.
    """
    from distributed.system import MEMORY_LIMIT

    limit = MEMORY_LIMIT
    if hasattr(psutil, "RLIMIT_AS"):
        address_space, _ = psutil.Process().rlimit(psutil.RLIMIT_AS)
        limit = min(limit, address_space) if address_space > 0 else limit
    if needed > limit:
        raise InputError(
            f"one sky needs about {format_size(needed)} of memory and this machine allows "
            f"{format_size(limit)}; use a smaller recipe, or a cluster with --scheduler"
        )
    return limit


@dataclass(frozen=True)
class Task:
    function: Callable[..., Any]
    after: str | None = None  # the task whose result is this one's argument


@dataclass(frozen=True)
class Job:
    title: str
    tasks: dict[str, Task]
    memory_per_task: float = 0  # bytes
    workers: int | None = None  # by default, as many as the cores and the memory allow

    def run(self, scheduler: str | None = None, on_result: Callable[[Any], None] | None = None) -> dict[str, Any]:
        """Run every task. If one fails, the error is raised only once no other is running.

        Parameters
        ----------
        scheduler
            The address of a dask cluster; by default, threads of this process do the work.
        on_result
            Called in this thread with each task's result, as it ends.

        Returns
        -------
        The results, by the names of their tasks.
        """
        results: dict[str, Any] = {}
        if not self.tasks:
            return results
        with _progress(self.title, len(self.tasks)) as advance:

            def finish(key: tuple[str, str], result: Any) -> None:
                if on_result:
                    on_result(result)
                results[key[1]] = result
                advance(key[1])

            if scheduler is None:
                self._run_locally(finish)
            else:
                self._run_on_cluster(scheduler, finish)
        return {name: results[name] for name in self.tasks}

    def _graph(self, call: Callable[..., Any]) -> dict[tuple[str, str], Any]:
        # A cluster may be running other jobs with the same task names.
        job = f"{self.title}-{uuid.uuid4().hex}"
        return {
            (job, name): (
                partial(call, task.function),
                *([(job, task.after)] if task.after else []),
            )
            for name, task in self.tasks.items()
        }

    def _local_workers(self) -> int:
        if self.workers:
            return min(self.workers, len(self.tasks))
        independent = sum(task.after is None for task in self.tasks.values())
        return max(1, min(thread_count(), independent, self._tasks_in_memory()))

    def _tasks_in_memory(self) -> int:
        if not self.memory_per_task:
            return len(self.tasks)
        limit = require_memory(self.memory_per_task)
        return int(_USABLE_MEMORY * min(limit, psutil.virtual_memory().available) / self.memory_per_task)

    def _run_locally(self, finish: Callable[[Any, Any], None]) -> None:
        import dask.threaded

        workers = self._local_workers()
        threads = max(1, thread_count() // workers)
        graph = self._graph(partial(_call, threads, workers))
        # In dask's order: start, start_state, pretask, posttask, finish.
        callbacks = (None, None, None, lambda key, result, *_: finish(key, result), None)
        pool = ThreadPoolExecutor(workers)
        wait = True  # no task may still be writing once the caller unlocks the store
        try:
            with threadpool_limits(threads, "blas"):
                dask.threaded.get(graph, list(graph), pool=pool, callbacks=[callbacks])
        except KeyboardInterrupt:
            wait = not exits_on_interrupt.get()
            raise
        finally:
            pool.shutdown(wait, cancel_futures=True)

    def _run_on_cluster(self, scheduler: str, finish: Callable[[Any, Any], None]) -> None:
        import distributed

        try:
            client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(without_credentials(f"cannot reach a dask scheduler at {scheduler}: {error}")) from None
        with client:
            if not client.nthreads():
                log.info("Waiting for workers to join %s", without_credentials(scheduler))
            job = uuid.uuid4().hex
            graph = self._graph(partial(_call_unless_stopped, job))
            futures = client.get(graph, list(graph), sync=False)
            try:
                for future in distributed.as_completed(futures, loop=client.loop):
                    finish(future.key, future.result())
            except (distributed.KilledWorker, distributed.CancelledError) as error:
                raise DelensbenchError(
                    f"the cluster lost a task ({error}). Each worker thread needs about "
                    f"{format_size(self.memory_per_task)}. What is finished is kept; run the command again"
                ) from error
            finally:
                if not all(future.done() for future in futures):
                    _stop_cluster_job(client, job, set(graph))


def _call(threads: int, workers: int, function: Callable[..., Any], *arguments: Any) -> Any:
    with use_threads(threads, workers):
        return function(*arguments)


def _call_unless_stopped(job: str, function: Callable[..., Any], *arguments: Any) -> Any:
    if job in _stopped_jobs:
        return None
    return _call(1, 1, function, *arguments)  # a worker runs one task on each of its threads


def _mark_stopped(job: str) -> None:
    _stopped_jobs.add(job)


def _stop_cluster_job(client: Any, job: str, keys: set[tuple[str, str]]) -> None:
    """Let no more tasks begin, and wait for those that have: cancelling a task does not stop its thread."""
    log.info("Waiting for the cluster's tasks in progress to end")
    with suppress(OSError):  # the scheduler is gone, and the job's own error says more
        while True:
            client.run(_mark_stopped, job, on_error="ignore")  # each time, since workers may join
            if not any(keys.intersection(running) for running in client.processing().values()):
                return
            time.sleep(_POLL_SECONDS)


@contextmanager
def _progress(title: str, total: int) -> Iterator[Callable[[str], None]]:
    """A bar on a terminal, and otherwise a log line every few seconds."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task(title, total=total)
        logged_at = time.monotonic()

        def advance(name: str) -> None:
            nonlocal logged_at
            progress.advance(bar)
            if not console.is_terminal and (progress.finished or time.monotonic() > logged_at + _LOG_SECONDS):
                logged_at = time.monotonic()
                log.info("%s %d/%d: %s", title, progress.tasks[0].completed, total, name)

        yield advance
