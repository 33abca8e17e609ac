"""Choosing by name, from a list or from text with commas."""

from collections.abc import Iterable, Set

from delensbench.errors import InputError

Names = str | Iterable[str] | None
SkyChoice = int | Names


def are_named(skies: SkyChoice) -> bool:
    """Whether skies were asked for by name, and not by a number of them."""
    return skies is not None and not str(skies).lstrip("-").isdecimal()


def choose(what: str, asked: str | Iterable[str], known: tuple[str, ...], keep_order: bool = False) -> list[str]:
    """Check the names that a user asked for.

    Parameters
    ----------
    what
        What the names are of, for the error.
    asked
        A list, or text with commas between the names.
    known
        Every name that may be asked for.
    keep_order
        True where the order has a meaning, as that of a patch's channels does.

    Returns
    -------
    Each name once: in the order asked with `keep_order`, and otherwise in that of `known`.
    """
    names = [name.strip() for name in (asked.split(",") if isinstance(asked, str) else asked) if name.strip()]
    unknown = [name for name in names if name not in known]
    if unknown or not names:
        problem = f"unknown {what} {unknown[0]!r}" if unknown else f"no {what} given"
        raise InputError(f"{problem}: choose from {', '.join(known)}")
    if keep_order and not isinstance(asked, Set):
        return list(dict.fromkeys(names))
    return [name for name in known if name in names]
