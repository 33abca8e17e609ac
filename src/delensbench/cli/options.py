"""Arguments and options that several commands share."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from delensbench.errors import InputError

StoreArgument = Annotated[str, Argument(metavar="STORE", help="A dataset store: a folder or a URL.")]
Predictions = Annotated[
    str, Argument(metavar="PREDICTIONS", help="A store written by `run`, or a folder of FITS or .npy files.")
]
Splits = Annotated[str | None, Option(metavar="NAMES", help="Some of train,val,test,ood.")]
Skies = Annotated[str | None, Option(metavar="N", help="The first N of each split, or names: test-000,ood-003.")]
Layers = Annotated[str | None, Option(metavar="NAMES", help="Some of alm,maps,patches.")]
StoredRotations = Annotated[int | None, Option(metavar="N", help="Store the patches of the first N rotations.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this dask cluster.")]
SettingPairs = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting to pass on. May be repeated.")
]
Rescale = Annotated[bool, Option("--rescale", help="Rescale the output to an unbiased spectrum, without the truth.")]

Unit = Annotated[str | None, Option(metavar="K|mK|uK", help="The files' unit, whatever their header says.")]
Ordering = Annotated[str | None, Option(metavar="RING|NESTED", help="The files' pixel ordering.")]
Polarization = Annotated[str | None, Option(metavar="COSMO|IAU", help="The files' convention for the sign of U.")]
Columns = Annotated[str | None, Option(metavar="NAMES", help="What the files hold, in order: T,Q,U, say; - skips one.")]
AllowUncorrelated = Annotated[
    bool, Option("--allow-uncorrelated", help="Accept files that do not follow the observed sky.")
]


def parse_settings(pairs: list[str] | None) -> dict[str, Any]:
    """Read the texts of --set.

    Parameters
    ----------
    pairs
        Each is KEY=VALUE.

    Returns
    -------
    The values by key: JSON where they can be, and otherwise text.
    """
    settings = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, not {pair!r}")
        try:
            settings[key] = json.loads(value.lower() if value in ("True", "False") else value)
        except ValueError:
            settings[key] = value
    return settings


def parse_noise(text: str) -> list[float]:
    """Read the text of --noise.

    Parameters
    ----------
    text
        One level, or T's and polarization's with a comma between.

    Returns
    -------
    One or two levels, in μK·arcmin.
    """
    try:
        levels = [float(level) for level in text.split(",")]
    except ValueError:
        levels = []
    if len(levels) not in (1, 2):
        raise InputError(f"--noise takes one number, or two such as 1.5,2.1, not {text!r}")
    # Polarization has about √2 times T's noise, so 300,430 and 2,3 are two levels, while 1,5 and 2,05 may be one.
    if re.fullmatch(r"\d+,\d+", text.strip()):
        are_a_pair = 0 < levels[0] <= levels[1] <= 2.5 * levels[0] and ",0" not in text
        if not are_a_pair:
            one, two = text.strip().replace(",", "."), ",".join(map(str, levels))
            raise InputError(f"--noise {text} could be two levels or a decimal comma; write {two} or {one}")
    return levels


def parse_numbers(text: str | None, option: str) -> list[float] | None:
    """Read an option such as --knee 1200,200.

    Parameters
    ----------
    text
        Numbers with commas between, or None.
    option
        The option's name, for the message.

    Returns
    -------
    The numbers. None if the option was not given.
    """
    try:
        return None if text is None else [float(number) for number in text.split(",")]
    except ValueError:
        raise InputError(f"{option} takes numbers with commas between, not {text!r}") from None


def names_file(text: str) -> bool:
    """Tell a file from numbers, for an option that takes either.

    Parameters
    ----------
    text
        As it was typed.

    Returns
    -------
    Whether it is meant as a file. A mistyped number, such as 7.9', is not.
    """
    if re.fullmatch(r"[\d\s.,eE+-]*", text):
        return False
    return not re.match(r"[-+.]?\d", text) or Path(text).exists()


def fail_on(problems: list[str]) -> None:
    """End a command that has found problems, with one error that lists them.

    Parameters
    ----------
    problems
        A line for each. If there are none, nothing happens.
    """
    if problems:
        count = "1 problem" if len(problems) == 1 else f"{len(problems)} problems"
        raise InputError("\n- ".join([count, *problems]))
