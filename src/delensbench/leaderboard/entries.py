"""Leaderboard entries: one JSON file for each method on each dataset."""

import hashlib
import re
import unicodedata
from datetime import date
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from delensbench import resources
from delensbench.benchmark.evaluation import Evaluation
from delensbench.benchmark.method import Role
from delensbench.benchmark.metrics import EVALUATOR_VERSION
from delensbench.errors import InputError
from delensbench.settings import Settings, read_limited, read_toml, validate
from delensbench.storage.location import Folder

ENTRIES = Path("leaderboard/entries")
MAX_ENTRY_BYTES = 16 << 20  # the largest recipe allowed makes 8 MiB, and `lite` 0.1

Verification = Literal["self-reported", "re-scored", "reproduced", "sealed"]
VERIFICATIONS = {
    "self-reported": "scored by its submitter",
    "re-scored": "scored again from its predictions",
    "reproduced": "a maintainer made its predictions from its code and any published weights, and scored them",
    "sealed": "scored by the organiser of a sealed set",
}


def _one_line(text: str) -> str:
    if any(unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") for character in text):
        raise ValueError("must be one line of text, with no control characters")
    return unicodedata.normalize("NFC", text.strip())


Line = Annotated[str, Field(max_length=300), AfterValidator(_one_line)]
Prose = Annotated[str, Field(min_length=1, max_length=4000)]


class MethodCard(Settings):
    """What a submitter says of a method. `run` records settings, time and hardware itself.

    Attributes
    ----------
    name
        One line of at most 80 characters.
    description
        At most 4,000 characters.
    training_data
        Likewise; "none" if there are none.
    authors
        One line.
    code
        A link to it.
    paper
        A link to it.
    settings
        Every setting that affects the score.
    hardware
        What the predictions were made on.
    seconds_per_sky
        The time for one sky.
    threads
        The CPU threads used.
    """

    name: Annotated[Line, Field(max_length=80, pattern=r"\S")]
    description: Prose
    training_data: Prose
    authors: Line = ""
    code: Line = ""
    paper: Line = ""
    settings: dict[Line, bool | int | float | Line] = Field({}, max_length=50)
    hardware: Line = ""
    seconds_per_sky: float | None = Field(None, gt=0, le=1e9)
    threads: int | None = Field(None, ge=1, le=10**6)

    @property
    def thread_seconds(self) -> float | None:
        """The cost of a sky in seconds × threads, to compare runs on different numbers of them. None if unknown."""
        return self.seconds_per_sky and self.seconds_per_sky * (self.threads or 1)


class RunSource(Settings):
    """What `run` recorded of the code that made the predictions.

    Attributes
    ----------
    method
        The name that it was run by.
    code_digest, settings_digest
        SHA-256 digests. None for predictions of delensbench 0.1.
    """

    method: Line
    code_digest: str | None = Field(pattern="^[0-9a-f]{64}$")
    settings_digest: str | None = Field(pattern="^[0-9a-f]{64}$")


class Entry(Settings):
    """One method's scores on one dataset.

    Attributes
    ----------
    format_version
        Format 1 has no `run`.
    method
        Its card.
    role
        "method", or "control" or "oracle", which are not ranked.
    verification
        Who made the predictions and the scores.
    submitted
        The day on which it was made.
    run
        What made the predictions. None for files.
    evaluation
        Every sky's scores, their summaries, and binned spectra.
    """

    format_version: Literal[1, 2] = 2
    method: MethodCard
    role: Role
    verification: Verification
    submitted: date
    run: RunSource | None = None
    evaluation: Evaluation

    @property
    def slug(self) -> str:
        """Safe in a path or a link, and the same only for the same method, dataset and evaluator."""
        dataset = self.evaluation.dataset
        return entry_slug(self.method.name, dataset.name, dataset.identity, self.evaluation.evaluator_version)


def _slug(text: str) -> str:
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    return "-".join(re.findall("[a-z0-9]+", plain))[:40] or "unnamed"


def entry_slug(method: str, dataset: str, identity: str, evaluator: int = EVALUATOR_VERSION) -> str:
    """Name an entry's file and page.

    Parameters
    ----------
    method, dataset
        Their names, in any script.
    identity, evaluator
        The dataset's identity, and the evaluator's version.

    Returns
    -------
    Lower-case letters, digits and hyphens. A name that loses characters gains a digest, to stay distinct.
    """
    lost = "" if _slug(method) == method.lower() else "-" + hashlib.sha256(method.encode()).hexdigest()[:6]
    version = "" if evaluator == 1 else f"-v{evaluator}"
    return f"{_slug(dataset)}-{identity[:8]}{version}--{_slug(method)}{lost}"


def shipped_cards() -> dict[str, Path]:
    """Find the built-in methods' cards.

    Returns
    -------
    Each TOML file, by the name of its folder.
    """
    return {path.parent.name: path for path in resources.BASELINES.glob("*/card.toml")}


def load_card(card: MethodCard | str | Path) -> MethodCard:
    """Read a method's card.

    Parameters
    ----------
    card
        A TOML file, the name of a built-in method, or a card.

    Returns
    -------
    The checked card.
    """
    if isinstance(card, MethodCard):
        return card
    path = Path(card) if Path(card).is_file() else shipped_cards().get(str(card), Path(card))
    return validate(MethodCard, read_toml(path), path)


def read_entry(path: Path) -> Entry:
    """Read an entry.

    Parameters
    ----------
    path
        A JSON file of at most 16 MiB.

    Returns
    -------
    The entry, checked against the schema alone. `load_entries` also checks its content.
    """
    return validate(Entry, read_limited(path, MAX_ENTRY_BYTES).removeprefix(b"\xef\xbb\xbf"), path)


def name_taken(path: Path) -> InputError:
    """Refuse to replace an entry.

    Parameters
    ----------
    path
        The entry that exists.

    Returns
    -------
    The error to raise.
    """
    return InputError(f"{path} exists; pass --replace, or give the method another name")


def write_entry(entry: Entry, path: Path, replace: bool = True) -> None:
    """Write an entry, whole or not at all.

    Parameters
    ----------
    entry, path
        The entry and its JSON file.
    replace
        If false, only the first of several writers of a path succeeds.
    """
    # A line for each record, so that a change to one score is a change to one line.
    text = re.sub(r"\n {4,}(?=[^ ])|\n {3}(?=[}\]])", " ", entry.model_dump_json(indent=1))
    try:
        Folder(path.parent.resolve()).write(
            path.name, [text.encode(), b"\n"], mode="overwrite" if replace else "create"
        )
    except FileExistsError:
        raise name_taken(path) from None
