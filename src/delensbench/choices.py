"""Choosing by name, from a list or from text with commas."""

from collections.abc import Iterable

from delensbench.errors import InputError

Names = str | Iterable[str] | None
SkyChoice = int | Names


def choose(what: str, asked: str | Iterable[str], known: tuple[str, ...]) -> list[str]:
    """The names asked for, as a list or a comma-separated string, in the order of `known`."""
    names = [name.strip() for name in (asked.split(",") if isinstance(asked, str) else asked) if name.strip()]
    unknown = [name for name in names if name not in known]
    if unknown or not names:
        problem = f"unknown {what} {unknown[0]!r}" if unknown else f"no {what} given"
        raise InputError(f"{problem}: choose from {', '.join(known)}")
    return [name for name in known if name in names]
