"""`compare`: several results, and any entries, ranked on the same skies."""

import os
import unicodedata
from collections import Counter
from collections.abc import Sequence
from datetime import date
from pathlib import Path

from delensbench.benchmark.columns import COLUMN_SETS, chosen_columns
from delensbench.benchmark.evaluation import Evaluation, describe_dataset, evaluate
from delensbench.benchmark.metrics import EVALUATOR_VERSION
from delensbench.benchmark.scores import summarize
from delensbench.benchmark.sources import RunOutput, Source, open_predictions
from delensbench.choices import Names, SkyChoice, are_named, choose
from delensbench.datasets.recipe import SPLITS
from delensbench.datasets.skies import select_skies, split_of
from delensbench.datasets.store import Store, StorePath
from delensbench.errors import InputError
from delensbench.formats.conventions import Conventions
from delensbench.leaderboard.checks import load_entries
from delensbench.leaderboard.comparison import Comparison, LocalResult, table_file
from delensbench.leaderboard.entries import Entry, MethodCard
from delensbench.leaderboard.ranking import Board, Skies
from delensbench.leaderboard.submitting import measured_cost
from delensbench.leaderboard.tables import printable
from delensbench.log import log
from delensbench.redaction import without_credentials


def compare(
    store: StorePath,
    predictions: StorePath | Sequence[StorePath],
    out: str | Path | None = None,
    entries: str | Path | None = None,
    names: Sequence[str] | None = None,
    split: str | None = None,
    shift: str | None = None,
    skies: SkyChoice = None,
    metrics: Names = None,
    conventions: Conventions | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
) -> Comparison:
    """Score several results on the same skies, and rank them with errors and ties as the leaderboard does.

    Parameters
    ----------
    store
        The dataset: a folder or a URL.
    predictions
        Stores written by `run`, or folders of files.
    out
        A file for the table, which ends in .csv, .md or .tex.
    entries
        A folder of leaderboard entries. Those of this dataset and evaluator join the table, on the same skies.
    names
        A name for each of `predictions`. By default, those of their folders.
    split
        One of "train", "val", "test" and "ood". By default "test", or that of the shift or the skies named.
    shift
        Use only the ood skies of this shift, such as "more-noise".
    skies
        The first N, or names. By default, all that the store holds.
    metrics
        Some of "delensing" (the default: A_lens, R_T, R_E, σ(r) and one band of the φ correlation), "phi" (every
        band) and "maps" (SSIM, PSNR in dB, and Γ).
    conventions
        As for `evaluate`. It applies to all the files.
    overwrite
        Let `out` replace a file that is not an earlier table.
    scheduler
        The address of a dask cluster.

    Returns
    -------
    The ranked rows, which can also write themselves as Markdown or LaTeX.
    """
    paths = (
        list(predictions) if isinstance(predictions, Sequence) and not isinstance(predictions, str) else [predictions]
    )
    labels = _labels(paths, names)
    if out is not None:
        table_file(out, overwrite).require_free()
    dataset = Store.open(store)
    columns = chosen_columns(dataset.recipe.lmax, choose("metrics", metrics or COLUMN_SETS[0], COLUMN_SETS))
    chosen = _chosen_skies(dataset, split, shift, skies)
    dataset.require_truth(chosen)
    # Scoring can take minutes, so whatever can be refused is refused first.
    sources = [open_predictions(path, dataset, conventions or Conventions()) for path in paths]
    for source in sources:
        if missing := sorted(set(chosen) - set(source.skies())):
            raise InputError(f"{source} has no prediction of {missing[0]}; add it, or choose other skies with --skies")
    rivals = [] if entries is None else _entries_on(entries, dataset, chosen)

    results: list[Entry] = []
    for path, source, label in zip(paths, sources, labels):
        log.info("Comparing %s", label)
        results.append(_result(label, source, evaluate(store, path, None, chosen, conventions, scheduler)))
    board = Board(describe_dataset(dataset.recipe), EVALUATOR_VERSION, results + rivals)
    comparison = Comparison(board, Skies(split_of(chosen[0]), shift), columns)
    if out is not None:
        comparison.write(out, overwrite)
    return comparison


def _labels(paths: list[StorePath], names: Sequence[str] | None) -> list[str]:
    if not paths:
        raise InputError("there is nothing to compare; give at least one set of predictions")
    given = [names] if isinstance(names, str) else names or _folder_names(paths)
    labels = [printable(unicodedata.normalize("NFC", name)).strip() for name in given]
    if len(labels) != len(paths) or not all(labels):
        raise InputError(f"give one --name, not empty, for each of the {len(paths)} predictions, in their order")
    label, count = Counter(labels).most_common(1)[0]
    if count > 1:
        raise InputError(f"{label} is given {count} times; give each result once, or a --name to each")
    return labels


def _folder_names(paths: list[StorePath]) -> list[str]:
    """The last part of each path, with as many parts before it as tell it from the others."""
    parts = []
    for path in map(without_credentials, paths):
        # Not resolved, since a link's name is the one that the user chose.
        parts.append(Path(os.path.abspath(path.partition("://")[2] or path)).parts[1:])  # noqa: PTH100

    def ending(own: tuple[str, ...], length: int) -> str:
        return "/".join(own[-length:]).removesuffix(".zarr")

    names = []
    for own in parts:
        others = [other for other in parts if other != own]
        lengths = range(1, len(own) + 1)
        length = next((n for n in lengths if all(ending(own, n) != ending(other, n) for other in others)), None)
        names.append(ending(own, length) if length else "/".join(own[-1:]))
    return names


def _chosen_skies(dataset: Store, split: str | None, shift: str | None, skies: SkyChoice) -> list[str]:
    if split is not None and split not in SPLITS:
        raise InputError(f"a table is of one split, not {split!r}: choose from {', '.join(SPLITS)}")
    held = dataset.skies()
    if shift is not None:
        if split not in (None, "ood"):
            raise InputError(f"a shift is of the ood skies, not of {split}; leave --split out")
        if shift not in (known := [one.name for one in dataset.recipe.shifts]):
            raise InputError(f"unknown shift {shift!r}: choose one of {', '.join(known)}")
        split, held = "ood", [sky for sky in held if dataset.layout.skies[sky].shift == shift]
        if not held:
            raise InputError(f"{dataset} holds no sky of the shift {shift}; generate its ood skies")
    chosen = select_skies(held, split or (None if are_named(skies) else "test"), skies)
    if len(set(map(split_of, chosen))) > 1:
        raise InputError(f"a table is of one split, and {chosen[0]} and {chosen[-1]} are of two")
    return chosen


def _entries_on(folder: str | Path, dataset: Store, skies: list[str]) -> list[Entry]:
    """The entries that can be ranked beside new results, with their means taken over the same skies."""
    found, problems = load_entries(folder)
    if problems:
        raise InputError("\n- ".join([f"{folder} has unsound entries", *problems]))
    of_dataset = [entry for entry in found.values() if entry.evaluation.dataset.identity == dataset.identity]
    current = [entry for entry in of_dataset if entry.evaluation.evaluator_version == EVALUATOR_VERSION]
    usable = [entry for entry in current if entry.evaluation.checksums.keys() >= set(skies)]
    if not usable:
        what = f"{dataset.recipe.name} ({dataset.identity})"
        if of_dataset and not current:
            what += f" by evaluator {EVALUATOR_VERSION}, and scores of earlier evaluators cannot be ranked with its"
        elif current:
            what += f" that scores the {split_of(skies[0])} skies"
        raise InputError(f"{folder} has no entry of {what}; leave --entries out")
    if left_out := len(of_dataset) - len(usable):
        log.warning("Left out, as of an earlier evaluator or without these skies: %d of the entries", left_out)
    return [entry.model_copy(update={"evaluation": _only(entry.evaluation, set(skies))}) for entry in usable]


def _only(evaluation: Evaluation, skies: set[str]) -> Evaluation:
    scores = [score for score in evaluation.scores if score.sky in skies]
    changes = {
        "scores": scores,
        "summary": summarize(scores, evaluation.shifts),
        "absent": [absent for absent in evaluation.absent if absent.sky in skies],
        "checksums": {sky: digest for sky, digest in evaluation.checksums.items() if sky in skies},
    }
    return evaluation.model_copy(update=changes)


def _result(name: str, source: Source, evaluation: Evaluation) -> LocalResult:
    cost = measured_cost(source, list(evaluation.checksums)) if isinstance(source, RunOutput) else {}
    # Not validated, since a folder's name may be longer than a card's.
    card = MethodCard.model_construct(name=name, description="", training_data="", **cost)
    role = source.store.record.method.role if isinstance(source, RunOutput) else "method"
    return LocalResult(method=card, role=role, verification="local", submitted=date.today(), evaluation=evaluation)
