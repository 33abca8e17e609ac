"""`leaderboard check`. Entries and predictions are only ever read as data."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from delensbench.benchmark.columns import RANKING
from delensbench.benchmark.evaluation import Evaluation, describe_dataset, evaluate
from delensbench.benchmark.metrics import EVALUATOR_VERSION
from delensbench.benchmark.scores import Absent, Score, Summary, summarize
from delensbench.datasets.skies import split_of
from delensbench.datasets.store import Store, StorePath
from delensbench.errors import InputError
from delensbench.formats.conventions import Conventions
from delensbench.leaderboard.entries import ENTRIES, Entry, read_entry, write_entry
from delensbench.leaderboard.ranking import make_boards
from delensbench.leaderboard.reserved import builtin_behind
from delensbench.leaderboard.shipped import recipes_by_identity

# Another machine's rounding moves a score by less than this.
RESCORE_TOLERANCE = 1e-3
_RECORDABLE = ("re-scored", "reproduced")


def load_entries(folder: str | Path) -> tuple[dict[Path, Entry], list[str]]:
    """Read and check a folder of entries.

    Parameters
    ----------
    folder
        Each of its .json files is an entry.

    Returns
    -------
    The sound entries by their files, and a line for each problem with the others.
    """
    if not Path(folder).is_dir():
        raise InputError(f"{folder} is not a folder of entries; name one with --entries")
    entries, problems = {}, []
    for path in sorted(Path(folder).glob("*.json")):
        try:
            if not path.is_file():
                raise InputError(f"{path} is not a plain file")
            entry = read_entry(path)
        except InputError as error:
            problems.append(str(error))
            continue
        faults = [f"{path}: {fault}" for fault in _faults(entry, path)]
        problems += faults
        if not faults:
            entries[path] = entry
    for board in make_boards(entries.values()):
        datasets = {entry.evaluation.dataset.model_copy(update={"name": ""}) for entry in board.entries}
        names = Counter(entry.method.name.casefold() for entry in board.entries)
        if len(datasets) > 1:
            problems.append(f"the entries of dataset {board.dataset.identity} disagree on its size")
        problems += [f"{name!r} is on board {board.key} twice" for name, count in names.items() if count > 1]
    return entries, problems


def check_leaderboard(entries: str | Path = ENTRIES, submitted: Iterable[str | Path] = ()) -> list[str]:
    """Validate entries, recompute their summaries, and flag any that beat the oracle.

    Parameters
    ----------
    entries
        The folder of entries.
    submitted
        Those of its files that come from outside the maintainers, and so may claim no verification or special role.

    Returns
    -------
    A line for each problem. Empty if there is none.
    """
    sound, problems = load_entries(entries)
    boards = {id(entry): board for board in make_boards(sound.values()) for entry in board.entries}
    outsiders = {Path(path).resolve() for path in submitted}
    for path, entry in sound.items():
        problems += [f"{path}: {flag}" for flag in boards[id(entry)].flags(entry)]
        if path.resolve() in outsiders and (entry.verification, entry.role) != ("self-reported", "method"):
            problems.append(f"{path}: a submission must be a self-reported method; maintainers record the rest")
    return problems


def _faults(entry: Entry, path: Path) -> Iterator[str]:
    evaluation = entry.evaluation
    dataset = evaluation.dataset
    if path.stem != entry.slug:
        yield f"it must be named {entry.slug}.json"
    if evaluation.evaluator_version > EVALUATOR_VERSION:
        yield f"its evaluator version, {evaluation.evaluator_version}, is newer than this delensbench's"
    if (entry.verification == "sealed") != dataset.sealed:
        yield "an entry is verified as sealed if, and only if, its dataset is sealed"
    builtin = builtin_behind(entry.method.name)
    if builtin and evaluation.evaluator_version > 1 and (entry.run and entry.run.method) != builtin[0]:
        yield f"it has the name of the built-in {builtin[0]}, and does not record a run of that method"
    recipe = recipes_by_identity().get(dataset.identity)
    if recipe and describe_dataset(recipe).model_copy(update={"name": dataset.name}) != dataset:
        yield f"it misdescribes the dataset {recipe.name}"
    yield from _coverage_faults(evaluation)
    expected = {_key(row): row for row in summarize(evaluation.scores, evaluation.shifts)}
    if Counter(map(_key, evaluation.summary)) != Counter(list(expected)) or not all(
        _same_summary(row, expected[_key(row)]) for row in evaluation.summary
    ):
        yield "its summary is not the one that its per-sky scores give"
    spectra = evaluation.spectra
    if any(len(values) != len(spectra.ell) for kinds in spectra.values.values() for values in kinds.values()):
        yield "its spectra do not match their bins"


def _coverage_faults(evaluation: Evaluation) -> Iterator[str]:
    test = {f"test-{index:03d}" for index in range(evaluation.dataset.test_skies)}
    ood = {f"ood-{index:03d}" for index in range(evaluation.dataset.ood_skies)}
    skies = {score.sky for score in evaluation.scores}
    if not test or skies not in (test, test | ood):
        yield "it must score every test sky, and all ood skies or none"
    if set(evaluation.checksums) != skies or set(evaluation.shifts) != skies & ood:
        yield "it must have a checksum for each sky and a shift for each ood sky"
    records: list[Score | Absent] = [*evaluation.scores, *evaluation.absent]
    counts = Counter((record.metric, record.field) for record in records)
    distinct = {(record.sky, record.metric, record.field) for record in records}
    if len(distinct) < len(records) or set(counts.values()) != {len(skies)} or {sky for sky, _, _ in distinct} != skies:
        yield "every sky must have each metric once"
    if any(score.split != split_of(score.sky) for score in evaluation.scores):
        yield "a score is filed under the wrong split"
    ranked = {(column.metric, column.field) for column in RANKING}
    scored = {(score.metric, score.field) for score in evaluation.scores}
    if any((row.metric, row.field) in ranked & scored and row.split == "test" for row in evaluation.absent):
        yield "it leaves a ranking metric out on some test skies"
    if any(score.value < 0 for score in evaluation.scores if (score.metric, score.field) in ranked):
        yield "it has a negative R or A_lens"


def _key(row: Summary) -> tuple:
    return row.split, row.shift, row.metric, row.field


def _same_summary(a: Summary, b: Summary) -> bool:
    pairs = ((a.mean, b.mean), (a.error or 0.0, b.error or 0.0))
    return a.skies == b.skies and all(math.isclose(x, y, rel_tol=1e-9, abs_tol=1e-15) for x, y in pairs)


def rescore_entry(
    entry_file: str | Path,
    store: StorePath,
    predictions: StorePath,
    record: str | None = None,
    conventions: Conventions | None = None,
) -> list[str]:
    """Score an entry's predictions again, and list the differences.

    Parameters
    ----------
    entry_file
        The entry's JSON file.
    store, predictions, conventions
        As for `evaluate`.
    record
        A verification to write into the entry if there is no difference: "re-scored", or "reproduced" for
        predictions that you made yourself from its code.

    Returns
    -------
    A line for each problem, such as a score that differs by more than 0.1%. Empty if there is none.
    """
    if record not in (None, *_RECORDABLE):
        raise InputError(f"a verification to record is {' or '.join(_RECORDABLE)}, not {record!r}")
    path = Path(entry_file)
    entry = read_entry(path)
    claimed, dataset = entry.evaluation, Store.open(store)
    if (claimed.dataset.identity, claimed.evaluator_version) != (dataset.identity, EVALUATOR_VERSION):
        raise InputError(
            f"{path} is for dataset {claimed.dataset.identity} and evaluator {claimed.evaluator_version}, and cannot "
            f"be scored again on {dataset.identity} by evaluator {EVALUATOR_VERSION}; `submit` makes a new entry"
        )
    found = evaluate(store, predictions, None, list(claimed.checksums), conventions)
    stated, actual = ({(s.sky, s.metric, s.field): s.value for s in one.scores} for one in (claimed, found))
    problems = list(_faults(entry, path))
    for key in sorted(stated.keys() | actual.keys()):
        old, new = stated.get(key, math.nan), actual.get(key, math.nan)
        scale = 0 if key[1] == "sigma_r" else RESCORE_TOLERANCE / 10
        if not math.isclose(old, new, rel_tol=RESCORE_TOLERANCE, abs_tol=scale):
            problems.append(f"{key[0]} {key[1]} of {key[2]} is {old:.6g} in the entry and {new:.6g} when scored again")
    if found.from_phi_alone != claimed.from_phi_alone:
        problems.append("it does not say rightly whether the reference solver completed it")
    if found.shifts != claimed.shifts:
        problems.append("its ood shifts are not the dataset's")
    if record and not problems and entry.verification != "sealed":
        write_entry(entry.model_copy(update={"verification": record}), path)
    return [f"{path}: {problem}" for problem in problems]
