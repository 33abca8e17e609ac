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
    """The built-in method that an entry of this name must be a run of, and whether rescaled."""
    card = _cards_by_name().get(name.casefold())
    return None if card is None else (card.removesuffix(_RESCALED), card.endswith(_RESCALED))


def require_own_predictions(name: str, made_by: MethodRecord | None, source: object) -> None:
    """`made_by` is None for files."""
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
