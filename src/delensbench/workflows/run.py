"""`run`: a built-in method or a user's, on a store."""

from collections.abc import Callable, Mapping
from typing import Any

from delensbench.baselines.registry import BUILTINS, builtin_method
from delensbench.benchmark.method import Method, Output, as_method, import_method
from delensbench.benchmark.running import run_method
from delensbench.choices import Names, SkyChoice
from delensbench.datasets.store import StorePath
from delensbench.errors import InputError

MethodChoice = str | Method | Callable[..., Output]


def resolve_method(method: MethodChoice, settings: Mapping[str, Any] | None = None) -> Method:
    if not isinstance(method, str):
        found = as_method(method)
    elif method in BUILTINS:
        found = builtin_method(method)
    elif ":" in method:
        found = import_method(method)
    else:
        raise InputError(
            f"no method {method!r}: give module:function, file.py:function or one of {', '.join(BUILTINS)}"
        )
    return found.configured(settings or {})


def run(
    method: MethodChoice,
    store: StorePath,
    predictions: StorePath,
    splits: Names = None,
    skies: SkyChoice = None,
    settings: Mapping[str, Any] | None = None,
    rescale: bool = False,
    scheduler: str | None = None,
    rescale_from: StorePath | None = None,
) -> None:
    """Run a method on a store's test and ood skies, or those chosen, and write its predictions.

    `settings` are passed to the method as keyword arguments. `rescale` gives its output an unbiased
    spectrum; `rescale_from` does that to an earlier run's predictions, without running the method again.
    Run again, it does only the skies that are missing or damaged.
    """
    run_method(resolve_method(method, settings), store, predictions, splits, skies, rescale, scheduler, rescale_from)
