"""Commands that make, move and check datasets."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import delensbench
from delensbench.cli.options import Layers, Scheduler, Skies, Splits, StoreArgument, StoredRotations, fail_on
from delensbench.redaction import without_credentials

app = Typer()


@app.command()
def generate(
    recipe: Annotated[str, Argument(metavar="RECIPE", help="A shipped one, such as lite, or a TOML file.")],
    store: StoreArgument,
    splits: Splits = None,
    skies: Skies = None,
    layers: Layers = None,
    rotations: StoredRotations = None,
    scheduler: Scheduler = None,
    secret: Annotated[Path | None, Option(metavar="FILE", help="Make a sealed challenge from this secret.")] = None,
) -> None:
    """Simulate skies into a store. Run again, it resumes, adds or repairs."""
    delensbench.generate(recipe, store, splits, skies, layers, rotations, scheduler, secret)


@app.command()
def materialize(
    store: StoreArgument,
    layers: Layers = "maps,patches",
    rotations: StoredRotations = None,
    splits: Splits = None,
    skies: Skies = None,
    scheduler: Scheduler = None,
) -> None:
    """Build the maps or patches layers from a store's alm."""
    delensbench.materialize(store, layers, rotations, splits, skies, scheduler)


@app.command()
def info(store: StoreArgument) -> None:
    """Show what a store holds."""
    from delensbench.cli.tables import print_store

    print_store(delensbench.info(store))


@app.command()
def verify(store: StoreArgument, scheduler: Scheduler = None) -> None:
    """Check a store's completeness, checksums and fingerprints."""
    fail_on(delensbench.verify(store, scheduler))
    print(f"{without_credentials(store)} is complete and sound.")


@app.command()
def download(
    source: Annotated[str, Argument(metavar="SOURCE", help="A URL, a folder or a recipe.")],
    store: StoreArgument,
    splits: Splits = None,
    skies: Skies = None,
    layers: Layers = "alm",
    rotations: StoredRotations = None,
    with_truth: Annotated[
        bool, Option("--with-truth", help="Copy an organiser's store, with its challenge's hidden truth.")
    ] = False,
) -> None:
    """Copy a published dataset, checking every file. Run again, it resumes or repairs."""
    delensbench.download(source, store, splits, skies, layers, rotations, with_truth)


@app.command()
def publish(
    store: StoreArgument,
    url: Annotated[str, Argument(metavar="URL", help="A new folder, or an fsspec URL such as s3://bucket/lite-v1.")],
    layers: Layers = None,
    homepage: Annotated[str | None, Option(metavar="ADDRESS", help="The dataset's public web page.")] = None,
    creator: Annotated[list[str] | None, Option(metavar="NAME", help="A person who made it. May be repeated.")] = None,
    organization: Annotated[str | None, Option(metavar="NAME", help="The organization that made it.")] = None,
) -> None:
    """Write an immutable copy that any static file server can serve."""
    delensbench.publish(store, url, layers, homepage, creator or (), organization)
    print(f"Published {without_credentials(url)}")


@app.command()
def export(
    store: StoreArgument,
    out: Annotated[Path, Argument(metavar="DIR", help="Files go to DIR/VARIABLE/SKY.fits.")],
    splits: Splits = None,
    skies: Skies = None,
    variables: Annotated[str, Option(metavar="NAMES", help="Some of observed,lensed,unlensed,phi.")] = "observed",
    teb: Annotated[bool, Option("--teb", help="Write T, E and B in place of T, Q and U.")] = False,
) -> None:
    """Write skies as HEALPix FITS files."""
    delensbench.export(store, out, splits, skies, variables, teb)
