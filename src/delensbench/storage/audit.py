"""Reading a store through to find its missing and damaged units."""

from collections.abc import Iterable
from functools import partial

from delensbench.storage.archive import Archive
from delensbench.storage.jobs import Job, Task


def find_faults(archive: Archive, units: Iterable[str], scheduler: str | None = None) -> dict[str, str]:
    """What is wrong with each bad unit, among those of `units` that the store holds."""
    held = [name for name in units if name in archive.manifest.units]
    tasks = {name: Task(partial(archive.only([name]).first_fault, name)) for name in held}
    return {name: fault for name, fault in Job("Checking", tasks).run(scheduler).items() if fault}
