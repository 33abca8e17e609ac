"""`run`: a built-in method or a user's, on a store."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from delensbench.baselines.registry import BUILTINS, builtin_method
from delensbench.benchmark.loading import imported_method
from delensbench.benchmark.method import Method, Output, as_method
from delensbench.benchmark.running import run_method
from delensbench.choices import Names, SkyChoice
from delensbench.datasets.store import StorePath
from delensbench.errors import InputError

MethodChoice = str | Method | Callable[..., Output]


@contextmanager
def resolved_method(method: MethodChoice, settings: Mapping[str, Any] | None = None) -> Iterator[Method]:
    """The method with its settings, for use inside the block."""
    loading: AbstractContextManager[Method]
    if not isinstance(method, str):
        loading = nullcontext(as_method(method))
    elif method in BUILTINS:
        loading = nullcontext(builtin_method(method))
    elif ":" in method:
        loading = imported_method(method)
    else:
        raise InputError(
            f"no method {method!r}: give module:function, file.py:function or one of {', '.join(BUILTINS)}"
        )
    with loading as found:
        yield found.configured(settings or {})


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
    replace: bool = False,
) -> None:
    """Run a method on a store's skies, and write its predictions.

    Run again, it does only the skies that are missing or damaged. It refuses to add to predictions that other
    code, weights or settings made.

    Parameters
    ----------
    method
        A function of an `Observation`, a built-in name, "module:function" or "file.py:function".
    store
        The dataset: a folder or a URL.
    predictions
        The store to write.
    splits, skies
        By default, all test and ood skies. `skies` is a number (the first N of each split) or names.
    settings
        Passed to the method as keyword arguments.
    rescale
        Give the output an unbiased spectrum.
    scheduler
        The address of a dask cluster.
    rescale_from
        A finished run of this method to rescale, in place of running it again.
    replace
        Discard predictions of other code, weights or settings, in place of refusing.
    """
    with resolved_method(method, settings) as chosen:
        run_method(chosen, store, predictions, splits, skies, rescale, scheduler, rescale_from, replace)
