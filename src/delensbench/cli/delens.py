"""The command that delenses a user's own map."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import delensbench
from delensbench.cli import options
from delensbench.errors import InputError

app = Typer()


@app.command()
def delens(
    source: Annotated[Path, Argument(metavar="MAP.fits", help="A HEALPix T/Q/U map of any part of the sky.")],
    out: Annotated[Path, Argument(metavar="OUT.fits", help="The other outputs are named after it.")],
    beam: Annotated[str, Option(metavar="ARCMIN|FILE", help="A Gaussian beam's FWHM, or a file of b_ℓ.")],
    noise: Annotated[
        str,
        Option(metavar="T[,P]|FILE", help="At the greatest hits: μK·arcmin (P defaults to √2·T), or a file of N_ℓ."),
    ],
    mask: Annotated[Path | None, Option(metavar="FILE", help="Binary or apodised. Do not apply it yourself.")] = None,
    hits: Annotated[Path | None, Option(metavar="FILE", help="Hits or inverse variance, on any scale.")] = None,
    pixel_window: Annotated[
        bool | None,
        Option("--pixel-window/--no-pixel-window", help="Whether it adds to the beam. By default the spectra decide."),
    ] = None,
    knee: Annotated[str | None, Option(metavar="T,P", help="The ℓ at which 1/f noise equals the white.")] = None,
    slope: Annotated[str | None, Option(metavar="T,P", help="Of the 1/f noise; by default 3.5,2.")] = None,
    lmin: Annotated[str | None, Option(metavar="L|T,E,B", help="The lowest multipoles to use.")] = None,
    lmax: Annotated[str | None, Option(metavar="L|T,E,B", help="The highest; by default 2·nside, up to 3000.")] = None,
    method: Annotated[str, Option(metavar="NAME", help="qe, iterative, or any other that `run` takes.")] = "qe",
    phi: Annotated[Path | None, Option(metavar="FILE", help="Where φ goes; by default OUT_phi.fits.")] = None,
    unit: options.Unit = None,
    ordering: options.Ordering = None,
    polarization: options.Polarization = None,
    columns: options.Columns = None,
    settings: options.SettingPairs = None,
    rescale: options.Rescale = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the outputs if they exist.")] = False,
) -> None:
    """Delens your own map: write its lensing B template, the map less that template, φ and a figure."""
    delensbench.delens(
        source,
        out,
        Path(beam) if options.names_file(beam) else _fwhm(beam),
        Path(noise) if options.names_file(noise) else options.parse_noise(noise),
        method,
        phi,
        options.parse_numbers(lmax, "--lmax"),
        delensbench.Conventions(unit, ordering, polarization, columns),
        options.parse_settings(settings),
        rescale,
        overwrite,
        mask=mask,
        hits=hits,
        pixel_window=pixel_window,
        knee=options.parse_numbers(knee, "--knee"),
        slope=options.parse_numbers(slope, "--slope"),
        lmin=options.parse_numbers(lmin, "--lmin"),
    )


def _fwhm(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"--beam takes a FWHM in arcmin, such as 7.9, or a file that exists, not {text!r}") from None
