"""Leaderboard entries: one JSON file for each method on each dataset, made by `submit`."""

import hashlib
import re
import statistics
import unicodedata
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from delensbench import resources
from delensbench.benchmark.evaluation import Evaluation, evaluate
from delensbench.benchmark.method import Role
from delensbench.benchmark.sources import RunOutput, Source, open_predictions
from delensbench.datasets.store import Store, StorePath
from delensbench.errors import InputError
from delensbench.formats.conventions import Conventions
from delensbench.redaction import public_value
from delensbench.settings import Settings, read_limited, read_toml, validate
from delensbench.storage.location import Folder

ENTRIES = Path("leaderboard/entries")
MAX_ENTRY_BYTES = 16 << 20  # the largest recipe allowed makes 8 MiB, and `lite` 0.1

Verification = Literal["self-reported", "re-scored", "reproduced", "sealed"]
VERIFICATIONS = {
    "self-reported": "scored by its submitter",
    "re-scored": "scored again from its predictions",
    "reproduced": "its predictions were made again from its code",
    "sealed": "scored by the organiser of a sealed set",
}


def _one_line(text: str) -> str:
    if any(unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") for character in text):
        raise ValueError("must be one line of text, with no control characters")
    return unicodedata.normalize("NFC", text.strip())


Line = Annotated[str, Field(max_length=300), AfterValidator(_one_line)]
Prose = Annotated[str, Field(min_length=1, max_length=4000)]


class MethodCard(Settings):
    """What a submitter says of a method. `run` records settings, time and hardware itself."""

    name: Annotated[Line, Field(max_length=80, pattern=r"\S")]
    description: Prose
    training_data: Prose  # "none" if there is none
    authors: Line = ""
    code: Line = ""  # a link
    paper: Line = ""  # a link
    settings: dict[Line, bool | int | float | Line] = Field({}, max_length=50)
    hardware: Line = ""
    seconds_per_sky: float | None = Field(None, gt=0, le=1e9)
    threads: int | None = Field(None, ge=1, le=10**6)

    @property
    def thread_seconds(self) -> float | None:
        """The cost of a sky, comparable between entries that used different numbers of threads."""
        return self.seconds_per_sky and self.seconds_per_sky * (self.threads or 1)


class Entry(Settings):
    format_version: Literal[1] = 1
    method: MethodCard
    role: Role
    verification: Verification
    submitted: date
    evaluation: Evaluation

    @property
    def slug(self) -> str:
        """Safe in a path or a link, and the same only for the same method and dataset."""
        return entry_slug(self.method.name, self.evaluation.dataset.name, self.evaluation.dataset.identity)


def _slug(text: str) -> str:
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    return "-".join(re.findall("[a-z0-9]+", plain))[:40] or "unnamed"


def entry_slug(method: str, dataset: str, identity: str) -> str:
    lost = "" if _slug(method) == method.lower() else "-" + hashlib.sha256(method.encode()).hexdigest()[:6]
    return f"{_slug(dataset)}-{identity[:8]}--{_slug(method)}{lost}"


def load_card(card: MethodCard | str | Path) -> MethodCard:
    """A TOML file, or the card of a built-in method by its name."""
    if isinstance(card, MethodCard):
        return card
    shipped = {path.parent.name: path for path in resources.BASELINES.glob("*/card.toml")}
    path = Path(card) if Path(card).is_file() else shipped.get(str(card), Path(card))
    return validate(MethodCard, read_toml(path), path)


def read_entry(path: Path) -> Entry:
    return validate(Entry, read_limited(path, MAX_ENTRY_BYTES).removeprefix(b"\xef\xbb\xbf"), path)


def _name_taken(path: Path) -> InputError:
    return InputError(f"{path} exists; pass --replace, or give the method another name")


def write_entry(entry: Entry, path: Path, replace: bool = True) -> None:
    """Write an entry, whole or not at all. Unless `replace`, only the first of several writers of a path succeeds."""
    # A line for each record, so that a change to one score is a change to one line.
    text = re.sub(r"\n {4,}(?=[^ ])|\n {3}(?=[}\]])", " ", entry.model_dump_json(indent=1))
    try:
        Folder(path.parent.resolve()).write(
            path.name, [text.encode(), b"\n"], mode="overwrite" if replace else "create"
        )
    except FileExistsError:
        raise _name_taken(path) from None


def submit(
    store: StorePath,
    predictions: StorePath,
    card: MethodCard | str | Path,
    entries: str | Path = ENTRIES,
    conventions: Conventions | None = None,
    replace: bool = False,
    scheduler: str | None = None,
) -> Path:
    """Score predictions and write their entry. They must cover every test sky, and all ood skies or none."""
    method, dataset = load_card(card), Store.open(store)
    recipe = dataset.recipe
    path = Path(entries) / f"{entry_slug(method.name, recipe.name, dataset.identity)}.json"
    if path.exists() and not replace:
        raise _name_taken(path)
    source = open_predictions(predictions, dataset, conventions or Conventions())
    skies = _required_skies(dataset, source)
    role: Role = "method"
    if isinstance(source, RunOutput):
        role, method = source.store.record.method.role, _with_run(method, source, recipe.sky_names("test"))
    entry = Entry(
        method=method,
        role=role,
        # Only its organiser holds the truth of a sealed set.
        verification="sealed" if recipe.seal else "self-reported",
        submitted=date.today(),
        evaluation=evaluate(store, predictions, None, skies, conventions, scheduler),
    )
    write_entry(entry, path, replace)
    return path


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


def _with_run(card: MethodCard, source: RunOutput, skies: list[str]) -> MethodCard:
    """What `run` measured on these skies takes the place of what the card states, but it cannot see a GPU."""
    runs = [source.store.sky_run(sky) for sky in skies]
    threads = statistics.mode(run.threads for run in runs)
    measured = {
        "settings": card.settings | _public_settings(source.store.record.method.settings),
        "hardware": card.hardware or ", ".join(sorted({run.hardware for run in runs})),
        "seconds_per_sky": statistics.fmean(run.seconds for run in runs if run.threads == threads),
        "threads": threads,
    }
    return validate(MethodCard, card.model_dump() | measured, f"the settings of {source}")


def _public_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Without secrets or private paths, and with anything but a number as short text."""
    public = public_value(settings)
    return {key: value if isinstance(value, bool | int | float) else str(value)[:300] for key, value in public.items()}
