"""Bringing a store of format 1 up to date. Its data files stay as they are."""

from functools import partial

from delensbench.datasets.layout import unit_parts
from delensbench.datasets.skies import index_of, split_of
from delensbench.datasets.store import Store
from delensbench.storage.archive import Archive, write_file
from delensbench.storage.jobs import Job, Task
from delensbench.storage.manifest import FORMAT_VERSION, METADATA_UNIT
from delensbench.storage.variable import Variable, table_path


def missing_tables(store: Store, skies: set[str], scheduler: str | None = None) -> dict[str, dict[str, bytes]]:
    """Make the CRC tables that a store lacks, by reading the files that they describe.

    Parameters
    ----------
    skies
        Only the units of these skies are read.

    Returns
    -------
    The content of each table, by unit and then by path.
    """
    tasks, largest = {}, 0
    for name, unit in store.archive.manifest.units.items():
        sky, layer, rotation = unit_parts(name)
        if sky not in skies or layer not in ("maps", "patches"):
            continue
        lacking = {}
        for variable_name in store.layout.names(split_of(sky), layer):
            variable = store.layout.variable(split_of(sky), variable_name, rotation=rotation)
            for field in range(variable.sizes["field"]):
                path = variable.file(sky=index_of(sky), rotation=rotation, field=field)
                if variable.chunks_per_file > 1 and table_path(path) not in unit.files:
                    lacking[path] = variable
                    largest = max(largest, variable.file_bytes)
        if lacking:
            tasks[name] = Task(partial(_make_tables, store.archive.only([name]), name, lacking))
    return Job("Indexing", tasks, largest).run(scheduler)


def _make_tables(archive: Archive, unit: str, variables: dict[str, Variable]) -> dict[str, bytes]:
    tables = {}
    for path, variable in variables.items():
        tables[table_path(path)] = variable.crc_table(archive.read_bytes(unit, path), len(variable.held_chunks))
    return tables


def upgrade(store: Store, units: list[str], scheduler: str | None = None) -> None:
    """Add the CRC tables that a store lacks, and rewrite its metadata without the mirrors that format 1 kept.

    Parameters
    ----------
    store
        Held for writing.
    units
        The tables are made for the skies of these units, which must be sound.
    """
    archive = store.archive
    tables = missing_tables(store, {unit_parts(unit)[0] for unit in units}, scheduler)
    has_mirrors = archive.manifest.header["recipe"].get("mirrors")
    if not (tables or has_mirrors or archive.manifest.format_version < FORMAT_VERSION):
        return
    for name, contents in tables.items():
        unit = archive.manifest.units[name]
        for path, content in contents.items():
            unit.files |= write_file(archive.location, path, [content])
        unit.files = dict(sorted(unit.files.items()))
    archive.manifest.header = store.layout.model_dump(mode="json")
    archive.begin([METADATA_UNIT])
    archive.record_metadata(store.zarr_groups())
