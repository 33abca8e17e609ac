"""The names of the built-in methods belong to their own predictions."""

from functools import cache

from delensbench.baselines.registry import builtin_method
from delensbench.benchmark.digest import code_digest
from delensbench.benchmark.predictions import MethodRecord
from delensbench.benchmark.provenance import with_rescaling
from delensbench.errors import InputError
from delensbench.leaderboard.entries import load_card, shipped_cards

_RESCALED = "-rescaled"


@cache
def _cards_by_name() -> dict[str, str]:
    return {load_card(path).name.casefold(): card for card, path in shipped_cards().items()}


def builtin_behind(name: str) -> tuple[str, bool] | None:
    """Find the built-in method that a name is kept for.

    Parameters
    ----------
    name
        An entry's, in any case.

    Returns
    -------
    The method that the entry must be a run of, and whether rescaled. None if the name is free.
    """
    card = _cards_by_name().get(name.casefold())
    return None if card is None else (card.removesuffix(_RESCALED), card.endswith(_RESCALED))


def require_own_predictions(name: str, made_by: MethodRecord | None, source: object) -> None:
    """Refuse a built-in method's name for predictions that its present code did not make.

    Parameters
    ----------
    name
        The entry's.
    made_by
        What `run` recorded. None for files.
    source
        The predictions, for the message.
    """
    if (builtin := builtin_behind(name)) is None:
        return
    method, is_rescaled = builtin
    if made_by is None or (made_by.name, bool(made_by.settings.get("rescale"))) != builtin:
        held = f"was made by {made_by.name}" if made_by else "was not made by `run`"
        command = f"`run {method}{' --rescale' if is_rescaled else ''}`"
        raise InputError(
            f"the name {name} is kept for the predictions of {command}, and {source} {held}"
            f"{' --rescale' if made_by and made_by.settings.get('rescale') else ''}; submit it with another card"
        )
    current = code_digest(builtin_method(method))
    if made_by.code_digest != (with_rescaling(current) if is_rescaled else current):
        raise InputError(
            f"{source} was made by other code than this delensbench's {method}; run it again with --replace, "
            "or submit it with a card of your own"
        )
