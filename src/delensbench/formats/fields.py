"""The fields that maps can hold, and telling which column of a file holds which."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from delensbench.errors import InputError
from delensbench.sky.patches import PATCH_COUNT


@dataclass(frozen=True)
class Field:
    spellings: tuple[str, ...]  # in files and in --columns: capitals, without decoration
    in_microkelvin: bool = True  # otherwise no unit of temperature applies to it


FIELD_TABLE = {
    "T": Field(("T", "I", "TEMP", "TEMPERATURE", "INTENSITY")),
    "E": Field(("E",)),
    "B": Field(("B",)),
    "Q": Field(("Q",)),
    "U": Field(("U",)),
    # The lensing part of B, as a scalar map or as the Q and U that it makes.
    "template": Field(("TEMPLATE", "BTEMPLATE", "TEMPLATEB")),
    "template_Q": Field(("TEMPLATEQ", "QTEMPLATE")),
    "template_U": Field(("TEMPLATEU", "UTEMPLATE")),
    "phi": Field(("PHI",), in_microkelvin=False),
    "kappa": Field(("KAPPA", "CONVERGENCE"), in_microkelvin=False),  # −∇²φ / 2
}
SKIP = "-"  # in --columns, a column to leave out

# Words that leave a column the same field. TRUE, NOISE or ERROR would not, so only these are ignored.
_DECORATION = re.compile(
    r"STOKES|POLARI[SZ]ATION|POL|MODES?|MAPS?|ALM|CMB|DELENSED|UNLENSED"
    r"|PRED(ICTED|ICTION)?|CLEAN(ED)?|EST(IMATED?)?|HAT|[^A-Z0-9]"
)
# Columns that describe a map and are never one of its fields.
_ANCILLARY = re.compile(r"HITS?|N_?OBS|MASK|WEIGHT|COV|VAR|ERR|SIGMA|STD|UNCERTAIN|^[IQU]{2}$", re.IGNORECASE)


@dataclass(frozen=True)
class Column:
    """One map or set of alm that a file offers."""

    label: str  # what the file calls it
    field: str | None  # what the file says that it is
    read: Callable[[str], np.ndarray]  # its clean values, given the field that it is taken for


def field_named(label: str) -> str | None:
    """The field that a label such as `Q_STOKES` or `e_pred` names, if any."""
    bare = _DECORATION.sub("", label.upper())
    return next((name for name, field in FIELD_TABLE.items() if bare in field.spellings), None)


def is_ancillary(label: str) -> bool:
    return _ANCILLARY.search(label) is not None


def parse_columns(text: str) -> list[str]:
    """The field, or SKIP, of each name in the text of --columns."""
    names = [SKIP if name.strip() == SKIP else field_named(name) or "" for name in text.split(",")]
    fields = [name for name in names if name != SKIP]
    if not all(fields) or len(set(fields)) < len(fields):
        raise InputError(
            f"columns {text!r}: give each of {', '.join(FIELD_TABLE)} at most once, "
            f"or {SKIP} for a column to leave out, with commas between"
        )
    return names


def read_columns(columns: list[Column], stated: str | None) -> tuple[dict[str, np.ndarray], list[str]]:
    """Read the columns that are fields, and account for all the others.

    Parameters
    ----------
    columns
        All that a file offers, in its order.
    stated
        The text of --columns, which overrides what the file says.

    Returns
    -------
    The values of each field, and the labels of the columns left out, which the user must be told.
    """
    labels = ", ".join(column.label for column in columns)
    if stated:
        names = parse_columns(stated)
        if len(names) > len(columns):
            raise InputError(f"--columns names {len(names)} columns and it has {len(columns)}: {labels}")
        names += [SKIP] * (len(columns) - len(names))
    else:
        names = [column.field or SKIP for column in columns]
        if doubt := _doubt(columns):
            raise InputError(f"{doubt}; name its columns ({labels}) with --columns, using {SKIP} to leave one out")
    values = {name: column.read(name) for name, column in zip(names, columns) if name != SKIP}
    return values, [column.label for name, column in zip(names, columns) if name == SKIP]


def _doubt(columns: list[Column]) -> str | None:
    fields = [column.field for column in columns if column.field]
    for name in fields:
        if fields.count(name) > 1:
            return f"it holds {name} more than once"
    if set(fields) >= set("TEB") or set(fields) >= set("TQU"):
        return None
    # While a field is lacking, any column of unknown meaning may be that field.
    unknown = [column.label for column in columns if not column.field and not is_ancillary(column.label)]
    return f"it is not clear what field {unknown[0]} is" if unknown else None


def split_rows(array: np.ndarray) -> np.ndarray:
    """An array of maps, alm or patches with its field axis first, wherever that was."""
    if array.ndim in (1, 3):
        return array[None]
    if array.ndim == 4 and len(array) == PATCH_COUNT:
        return np.moveaxis(array, 1 if array.shape[2] == array.shape[3] else 3, 0)
    if array.ndim == 2 and len(array) > array.shape[1]:
        return array.T
    return array


def name_rows(array: np.ndarray, columns: str | None) -> dict[str, np.ndarray]:
    """The fields of an array with no labels: T, E and B, unless `columns` names every row."""
    names = parse_columns(columns or "T,E,B")
    rows = split_rows(array)
    if rows.ndim == 0 or len(rows) != len(names):
        raise InputError(
            f"an array of shape {array.shape} does not hold the fields {', '.join(names)}; "
            "name its fields with --columns, or return a dict from a method"
        )
    return {name: row for name, row in zip(names, rows) if name != SKIP}
