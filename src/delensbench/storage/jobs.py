"""Running a job's tasks as a dask graph, on this machine or on a cluster."""

import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import psutil
from threadpoolctl import threadpool_limits

from delensbench.errors import DelensbenchError, InputError
from delensbench.log import log
from delensbench.sky.threads import thread_count, use_threads
from delensbench.storage.location import format_size

_CONNECT_SECONDS = 10
_USABLE_MEMORY = 0.8
_LOG_SECONDS = 5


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
        """Run every task, calling `on_result` in this thread as each one ends."""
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

    def _graph(self, threads: int, workers: int) -> dict[tuple[str, str], Any]:
        # A cluster may be running other jobs with the same task names.
        job = f"{self.title}-{uuid.uuid4().hex}"
        return {
            (job, name): (
                partial(_call, task.function, threads, workers),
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
        from distributed.system import MEMORY_LIMIT  # knows of container and batch-job limits

        if self.memory_per_task > MEMORY_LIMIT:
            raise InputError(
                f"one sky needs about {format_size(self.memory_per_task)} of memory and this machine allows "
                f"{format_size(MEMORY_LIMIT)}; use a smaller recipe, or a cluster with --scheduler"
            )
        return int(_USABLE_MEMORY * min(MEMORY_LIMIT, psutil.virtual_memory().available) / self.memory_per_task)

    def _run_locally(self, finish: Callable[[Any, Any], None]) -> None:
        import dask.threaded
        from dask.callbacks import Callback

        workers = self._local_workers()
        threads = max(1, thread_count() // workers)
        graph = self._graph(threads, workers)
        callback = Callback(posttask=lambda key, result, *_: finish(key, result))
        pool = ThreadPoolExecutor(workers)
        try:
            with threadpool_limits(threads, "blas"):
                dask.threaded.get(graph, list(graph), pool=pool, callbacks=[callback._callback])
        except Exception:
            pool.shutdown()  # no task may still be writing once the caller unlocks the store
            raise
        finally:
            pool.shutdown(wait=False)

    def _run_on_cluster(self, scheduler: str, finish: Callable[[Any, Any], None]) -> None:
        import distributed

        try:
            client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot reach a dask scheduler at {scheduler}: {error}") from error
        with client:
            if not client.nthreads():
                log.info("Waiting for workers to join %s", scheduler)
            graph = self._graph(threads=1, workers=1)  # a worker runs one task on each of its threads
            futures = client.get(graph, list(graph), sync=False)
            try:
                for future in distributed.as_completed(futures, loop=client.loop):
                    finish(future.key, future.result())
            except (distributed.KilledWorker, distributed.CancelledError) as error:
                raise DelensbenchError(
                    f"the cluster lost a task ({error}). Each worker thread needs about "
                    f"{format_size(self.memory_per_task)}. What is finished is kept; run the command again"
                ) from error


def _call(function: Callable[..., Any], threads: int, workers: int, *arguments: Any) -> Any:
    with use_threads(threads, workers):
        return function(*arguments)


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
