"""`verify`: completeness, checksums and fingerprints."""

from collections.abc import Iterable
from functools import partial

from delensbench.datasets.fingerprints import differences, fingerprint, shipped_fingerprints
from delensbench.datasets.layout import unit_parts
from delensbench.datasets.store import Store, StorePath
from delensbench.storage.audit import find_faults
from delensbench.storage.jobs import Job, Task

_BYTES_PER_MODE = 60  # of one sky's alm in memory, over lmax²


def verify(store: StorePath, scheduler: str | None = None) -> list[str]:
    """Read a whole dataset store, and check its completeness, checksums and fingerprints.

    Parameters
    ----------
    store
        A folder or a URL.
    scheduler
        The address of a dask cluster. By default, the work is done on this machine.

    Returns
    -------
    A sentence for each part that is unfinished, missing, damaged or wrong. The list is empty if there is none.
    """
    found = Store.open(store, allow_unfinished=True)
    manifest = found.archive.manifest
    unfinished = [f"{unit}: it is not written yet; run the command that began it again" for unit in manifest.pending]
    return unfinished + list(find_bad_units(found, manifest.units, scheduler).values())


def find_bad_units(store: Store, units: Iterable[str], scheduler: str | None = None) -> dict[str, str]:
    """What is wrong with each bad one of these held units."""
    units = list(units)
    faults = find_faults(store.archive, units, scheduler)
    known = shipped_fingerprints(store.identity)
    tasks = {}
    for unit in units:
        sky, layer, _ = unit_parts(unit)
        if layer == "alm" and sky in known and unit not in faults:
            tasks[unit] = Task(partial(_mismatches, store.for_sky(sky), sky))
    for wrong, names in Job("Fingerprinting", tasks, _BYTES_PER_MODE * store.recipe.lmax**2).run(scheduler).items():
        # Maps and patches made from the wrong sky are wrong too.
        for unit in units if names else ():
            if unit_parts(unit)[0] == unit_parts(wrong)[0]:
                faults[unit] = f"{unit}: its sky does not match the fingerprint of {store.recipe.name} in {names}"
    return faults


def _mismatches(store: Store, sky: str) -> str:
    return ", ".join(differences(fingerprint(store.sky(sky)), shipped_fingerprints(store.identity)[sky]))
