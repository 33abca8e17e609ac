"""How many threads the transforms of the current task may use."""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from dask.system import CPU_COUNT

Item = TypeVar("Item")
Result = TypeVar("Result")

_threads = ContextVar("threads", default=(CPU_COUNT, 1))


def thread_count() -> int:
    """All the cores that this process may use, unless inside `use_threads`."""
    return _threads.get()[0]


def pooled_thread_count() -> int:
    """The threads of all the tasks in this process, for work that they must do one at a time."""
    return math.prod(_threads.get())


@contextmanager
def use_threads(count: int, tasks: int = 1) -> Iterator[None]:
    """Limit the transforms called from this thread to `count` threads. `tasks` run side by side like this."""
    token = _threads.set((count, tasks))
    try:
        yield
    finally:
        _threads.reset(token)


def thread_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map` over the task's threads, for functions that release the GIL."""
    with ThreadPoolExecutor(thread_count()) as pool:
        return list(pool.map(function, items))
