"""`submit`: scoring predictions into an entry."""

import statistics
from datetime import date
from pathlib import Path
from typing import Any

from delensbench.benchmark.evaluation import Evaluation, evaluate
from delensbench.benchmark.predictions import MethodRecord
from delensbench.benchmark.sources import RunOutput, Source, open_predictions
from delensbench.datasets.store import Store, StorePath
from delensbench.errors import InputError
from delensbench.formats.conventions import Conventions
from delensbench.leaderboard.entries import (
    ENTRIES,
    Entry,
    MethodCard,
    RunSource,
    entry_slug,
    load_card,
    name_taken,
    write_entry,
)
from delensbench.leaderboard.reserved import require_own_predictions
from delensbench.leaderboard.shipped import lensed_curves
from delensbench.redaction import public_value
from delensbench.settings import validate


def submit(
    store: StorePath,
    predictions: StorePath,
    card: MethodCard | str | Path,
    entries: str | Path = ENTRIES,
    conventions: Conventions | None = None,
    replace: bool = False,
    scheduler: str | None = None,
) -> Path:
    """Score predictions and write their entry. They must cover every test sky, and all ood skies or none.

    Parameters
    ----------
    store, predictions, conventions, scheduler
        As for `evaluate`.
    card
        A TOML file that describes the method. Or a built-in method's name, for that method's own predictions.
    entries
        The folder that the entry goes in.
    replace
        Whether it may replace an entry of the same name.

    Returns
    -------
    The entry's file.
    """
    method, dataset = load_card(card), Store.open(store)
    recipe = dataset.recipe
    path = Path(entries) / f"{entry_slug(method.name, recipe.name, dataset.identity)}.json"
    if path.exists() and not replace:
        raise name_taken(path)
    source = open_predictions(predictions, dataset, conventions or Conventions())
    skies = _required_skies(dataset, source)
    made_by = source.store.record.method if isinstance(source, RunOutput) else None
    require_own_predictions(method.name, made_by, source)
    entry = Entry(
        method=_with_run(method, source, recipe.sky_names("test")) if isinstance(source, RunOutput) else method,
        role=made_by.role if made_by else "method",
        run=None if made_by is None else _run_source(made_by),
        # Only its organiser holds the truth of a sealed set.
        verification="sealed" if recipe.seal else "self-reported",
        submitted=date.today(),
        evaluation=_with_lensed(evaluate(store, predictions, None, skies, conventions, scheduler), dataset),
    )
    write_entry(entry, path, replace)
    return path


def _with_lensed(evaluation: Evaluation, dataset: Store) -> Evaluation:
    """The site draws the lensed spectra beside a method's, and has only the entry to draw from."""
    recipe, spectra = dataset.recipe, evaluation.spectra
    lensed = lensed_curves([dataset.spectra(sky) for sky in recipe.sky_names(spectra.split)], recipe.lmax)
    values = {field: kinds | {"lensed": lensed[field]} for field, kinds in spectra.values.items()}
    return evaluation.model_copy(update={"spectra": spectra.model_copy(update={"values": values})})


def _run_source(record: MethodRecord) -> RunSource:
    return RunSource(method=record.name[:300], code_digest=record.code_digest, settings_digest=record.settings_digest)


def _required_skies(dataset: Store, source: Source) -> list[str]:
    present, ood = set(source.skies()), dataset.recipe.sky_names("ood")
    skies = dataset.recipe.sky_names("test") + (ood if present.intersection(ood) else [])
    if not dataset.recipe.skies.test:
        raise InputError(f"{dataset.recipe.name} has no test skies to rank by")
    for holder, missing in (
        (dataset, [sky for sky in skies if not dataset.holds(sky)]),
        (source, [sky for sky in skies if sky not in present]),
    ):
        if missing:
            raise InputError(
                f"an entry needs every test sky, and all ood skies or none, but {holder} lacks {', '.join(missing)}"
            )
    return skies


def measured_cost(source: RunOutput, skies: list[str]) -> dict[str, Any]:
    """Read the time that `run` measured.

    Parameters
    ----------
    source, skies
        The predictions, and those of their skies to average.

    Returns
    -------
    A card's `threads`, the commonest number used, and its `seconds_per_sky` with that many.
    """
    runs = [source.store.sky_run(sky) for sky in skies]
    threads = statistics.mode(run.threads for run in runs)
    return {
        "seconds_per_sky": statistics.fmean(run.seconds for run in runs if run.threads == threads),
        "threads": threads,
    }


def _with_run(card: MethodCard, source: RunOutput, skies: list[str]) -> MethodCard:
    """What `run` measured on these skies takes the place of what the card states, but it cannot see a GPU."""
    measured = measured_cost(source, skies) | {
        "settings": card.settings | _public_settings(source.store.record.method.settings),
        "hardware": card.hardware or ", ".join(sorted({source.store.sky_run(sky).hardware for sky in skies})),
    }
    return validate(MethodCard, card.model_dump() | measured, f"the settings of {source}")


def _public_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Without secrets or private paths, and with anything but a number as short text."""
    public = public_value(settings)
    return {key: value if isinstance(value, bool | int | float) else str(value)[:300] for key, value in public.items()}
