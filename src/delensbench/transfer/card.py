"""What a published dataset says of itself: a card, Croissant metadata, a table of skies and checksums."""

import csv
import hashlib
import io
import json
import re
from collections.abc import Sequence
from datetime import date
from typing import Any

from delensbench.datasets.layout import unit_parts
from delensbench.datasets.recipe import SPLITS
from delensbench.datasets.skies import split_of
from delensbench.datasets.store import Store
from delensbench.datasets.summary import describe_coverage
from delensbench.errors import InputError
from delensbench.redaction import without_credentials

_CITATION = "The delensbench developers, delensbench: a dataset and benchmark suite for CMB delensing."
_CROISSANT_TERMS = (
    *("citeAs", "column", "equivalentProperty", "extract", "field", "fileProperty", "fileObject", "fileSet"),
    *("format", "includes", "isLiveDataset", "jsonPath", "key", "md5", "parentField", "path", "recordSet"),
    *("references", "regex", "repeated", "replace", "samplingRate", "separator", "source", "subField", "transform"),
)
_CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "rai": "http://mlcommons.org/croissant/RAI/",
    "dct": "http://purl.org/dc/terms/",
    "conformsTo": "dct:conformsTo",
    "data": {"@id": "cr:data", "@type": "@json"},
    "examples": {"@id": "cr:examples", "@type": "@json"},
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
} | {term: f"cr:{term}" for term in _CROISSANT_TERMS}
_SKY_COLUMNS = {"sky": "Text", "split": "Text", "beam_fwhm": "Float", "noise_t": "Float", "noise_p": "Float"}


def escape_markdown(text: str) -> str:
    """So that it shows as typed, on one line."""
    return re.sub(r"([\\`*_{}\[\]<>()#+!|~&$:])", r"\\\1", " ".join(text.split()))


def croissant_credit(homepage: str | None, creators: str | Sequence[str], organization: str | None) -> dict[str, Any]:
    """Croissant's `url` and `creator`, as far as the publisher states them. See `publish` for the parameters."""
    credit: dict[str, Any] = {}
    if homepage is not None:
        if not re.fullmatch(r"https?://[^\s/]\S*", homepage) or without_credentials(homepage) != homepage:
            raise InputError("the homepage must be a public http(s) address, with no password, query or fragment")
        credit["url"] = homepage
    makers = [("sc:Person", name) for name in ([creators] if isinstance(creators, str) else creators)]
    if organization is not None:
        makers.append(("sc:Organization", organization))
    if not all(name.strip() for _, name in makers):
        raise InputError("the name of a creator or an organization is empty")
    if makers:
        credit["creator"] = [{"@type": kind, "name": name.strip()} for kind, name in makers]
    return credit


def card_files(store: Store, credit: dict[str, Any]) -> dict[str, bytes]:
    """The files that describe a release, by name. `credit` comes from `croissant_credit`."""
    records = {path: record for unit in store.archive.manifest.units.values() for path, record in unit.files.items()}
    files = {
        "README.md": _card(store).encode(),
        "skies.csv": _sky_table(store).encode(),
        "SHA256SUMS": "".join(f"{digest}  {path}\n" for path, (_, digest) in sorted(records.items())).encode(),
    }
    return files | {"croissant.json": json.dumps(_croissant(store, files) | credit, indent=1).encode()}


def _description(store: Store) -> str:
    recipe, instrument = store.recipe, store.recipe.instrument
    return (
        f"Simulated CMB T, E and B, lensed and unlensed, for benchmarking delensing. HEALPix nside "
        f"{recipe.nside}, band limit {recipe.lmax}, a Gaussian beam of {instrument.beam_fwhm} arcmin, and white "
        f"noise of {instrument.noise_t} (T) and {instrument.noise_p} (polarization) μK·arcmin. "
        + describe_coverage(store.layout)
    )


def _card(store: Store) -> str:
    skies = store.skies()
    counts = ", ".join(f"{sum(split_of(sky) == split for sky in skies)} {split}" for split in SPLITS)
    layers = sorted({layer for sky, layer, _ in map(unit_parts, store.archive.manifest.units) if sky})
    truth = (
        "Sealed. Test and ood skies have only the observed data and the instrument; the organiser scores predictions."
        if store.recipe.seal
        else "Open. Anyone can regenerate it from the recipe, so a score on this dataset rests on trust."
    )
    libraries = ", ".join(f"{name} {version}" for name, version in store.layout.libraries.items())
    return f"""# {escape_markdown(store.recipe.name)}

{_description(store)}

| | |
|---|---|
| Identity | `{store.identity}` |
| Skies | {counts} |
| Layers | {", ".join(layers)} |
| Truth | {truth} |
| Conventions | μK, COSMO polarization, NESTED maps, alm in healpy's order |
| Made with | {escape_markdown(libraries)} |
| Licence | CC BY 4.0 |

Copy it with `delensbench download SOURCE STORE`, or stream it with `delensbench.open_dataset(SOURCE, "train")`,
where SOURCE is this folder's address. It is a Zarr v3 store, so `xarray.open_zarr(SOURCE, group="train")` also
reads it. `manifest.json` holds the recipe and the SHA-256 of every file; `sha256sum -c SHA256SUMS` checks a copy.

Cite: {_CITATION}
"""


def _sky_table(store: Store) -> str:
    text = io.StringIO()
    rows = []
    for sky in store.skies():
        values = {"sky": sky, "split": split_of(sky)} | vars(store.layout.skies[sky].instrument)
        rows.append([values[column] for column in _SKY_COLUMNS])
    csv.writer(text).writerows([list(_SKY_COLUMNS), *rows])
    return text.getvalue()


def _croissant(store: Store, files: dict[str, bytes]) -> dict[str, Any]:
    """Addresses are relative, so a mirror needs no other file."""
    formats = {"skies.csv": "text/csv", "SHA256SUMS": "text/plain"}
    objects = [
        {"@type": "cr:FileObject", "@id": name, "name": name, "contentUrl": name, "encodingFormat": kind}
        | {"sha256": hashlib.sha256(files[name]).hexdigest()}
        for name, kind in formats.items()
    ]
    chunks = {"@type": "cr:FileSet", "@id": "chunks", "name": "chunks", "includes": "*/*/c/*"}
    chunks |= {
        "description": "Zarr v3 chunks, listed in SHA256SUMS.",
        "encodingFormat": "application/vnd+zarr",
    }
    fields = [
        {"@type": "cr:Field", "@id": f"skies/{column}", "name": column, "dataType": f"sc:{kind}"}
        | {"source": {"fileObject": {"@id": "skies.csv"}, "extract": {"column": column}}}
        for column, kind in _SKY_COLUMNS.items()
    ]
    return {
        "@context": _CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.0",
        "name": f"delensbench-{store.identity}",
        "alternateName": store.recipe.name,
        "description": _description(store),
        "license": "https://creativecommons.org/licenses/by/4.0/",
        "citeAs": _CITATION,
        "version": "1.0.0",
        "datePublished": date.today().isoformat(),
        "distribution": [*objects, chunks],
        "recordSet": [{"@type": "cr:RecordSet", "@id": "skies", "name": "skies", "field": fields}],
    }
