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


class RunSource(Settings):
    """What `run` recorded of the code that made the predictions."""

    method: Line
    code_digest: str | None = Field(pattern="^[0-9a-f]{64}$")  # None for predictions of delensbench 0.1
    settings_digest: str | None = Field(pattern="^[0-9a-f]{64}$")


class Entry(Settings):
    format_version: Literal[1, 2] = 2  # format 1 has no `run`
    method: MethodCard
    role: Role
    verification: Verification
    submitted: date
    run: RunSource | None = None  # None for files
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
    lost = "" if _slug(method) == method.lower() else "-" + hashlib.sha256(method.encode()).hexdigest()[:6]
    version = "" if evaluator == 1 else f"-v{evaluator}"
    return f"{_slug(dataset)}-{identity[:8]}{version}--{_slug(method)}{lost}"


def shipped_cards() -> dict[str, Path]:
    return {path.parent.name: path for path in resources.BASELINES.glob("*/card.toml")}


def load_card(card: MethodCard | str | Path) -> MethodCard:
    """A TOML file, or the card of a built-in method by its name."""
    if isinstance(card, MethodCard):
        return card
    path = Path(card) if Path(card).is_file() else shipped_cards().get(str(card), Path(card))
    return validate(MethodCard, read_toml(path), path)


def read_entry(path: Path) -> Entry:
    return validate(Entry, read_limited(path, MAX_ENTRY_BYTES).removeprefix(b"\xef\xbb\xbf"), path)


def name_taken(path: Path) -> InputError:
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
        raise name_taken(path) from None
