"""Draw the pictures of docs/physics.md, and print its numbers: python scripts/make_physics_pictures.py

It simulates one sky of `lite` in a temporary folder, and runs `qe` and `oracle` on it.
"""

import io
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from PIL import Image

import delensbench

DOCS = Path(__file__).parents[1] / "docs"
RECIPE = delensbench.load_recipe("lite")
INSTRUMENT = delensbench.Instrument(**RECIPE.instrument.model_dump())
SPLIT, SKY, PATCH = "train", "train-028", 100  # the fiducial cosmology, but with r = 0.01
ELL = np.arange(RECIPE.lmax + 1)
SCORED = (ELL >= 30) & (ELL < 200)  # the multipoles of A_lens


def patch_of(alm: np.ndarray) -> np.ndarray:
    return delensbench.alm_to_patches(alm, RECIPE.nside)[PATCH]


def convergence(phi: np.ndarray) -> np.ndarray:
    return delensbench.filter_alm(phi, ELL * (ELL + 1) / 2)


def draw_row(figure: Figure, panels: np.ndarray, images: dict[str, np.ndarray], unit: str) -> None:
    """Images by their titles, on one colour scale."""
    limit = max(np.percentile(np.abs(image), 99.5) for image in images.values())
    for panel, (title, image) in zip(panels, images.items()):
        drawn = panel.imshow(image, cmap="RdBu_r", vmin=-limit, vmax=limit, origin="lower", interpolation="nearest")
        panel.set(title=title, xticks=[], yticks=[])
    figure.colorbar(drawn, ax=panels, label=unit, shrink=0.8, aspect=14)


def save(figure: Figure, name: str) -> None:
    """With a palette, which keeps the file small."""
    content = io.BytesIO()
    figure.savefig(content, dpi=100)
    picture = Image.open(content).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
    picture.save(DOCS / f"physics-{name}.png", optimize=True)


def draw_lensing(sky: xr.Dataset) -> None:
    figure = Figure(figsize=(8.6, 7.2), layout="constrained")
    unlensed, lensed = patch_of(sky.unlensed_alm.values), patch_of(sky.lensed_alm.values)
    for field, panels, before, after in zip("TEB", figure.subplots(3, 3), unlensed, lensed):
        images = {f"{field} unlensed": before, f"{field} lensed": after, "difference": after - before}
        draw_row(figure, panels, images, "μK")
    save(figure, "lensing")


def draw_potential(sky: xr.Dataset, estimated_phi: np.ndarray) -> None:
    figure = Figure(figsize=(9.4, 2.7), layout="constrained")
    panels, phi = figure.subplots(1, 3), sky.phi_alm.values
    draw_row(figure, panels[:1], {"φ": 1e4 * patch_of(phi)}, "10⁻⁴ rad²")
    draw_row(
        figure,
        panels[1:],
        {"κ": patch_of(convergence(phi)), "κ, found by qe": patch_of(convergence(estimated_phi))},
        "",
    )
    save(figure, "potential")


def draw_spectra(spectra: delensbench.Spectra) -> None:
    figure = Figure(figsize=(8.6, 4.4), layout="constrained")
    axes = figure.subplots()
    curves = {
        "T": (spectra.lensed[0], "k-"),
        "E": (spectra.lensed[1], "C0-"),
        "lensing B": (spectra.lensing_bb, "C3-"),
        "primordial B": (spectra.unlensed[2], "C2-"),
        "noise in E and B,\nbeam divided out": (INSTRUMENT.deconvolved_noise(RECIPE.lmax)[2], "C7--"),
    }
    for label, (spectrum, style) in curves.items():
        axes.loglog(ELL[2:], (spectrum * ELL * (ELL + 1) / (2 * np.pi))[2:], style, label=label)
    axes.axvspan(30, 200, color="0.92", zorder=0, label="scored by A_lens")
    axes.set(xlim=(10, RECIPE.lmax), ylim=(1e-6, 2e4), xlabel="multipole ℓ", ylabel="D_ℓ  [μK²]")
    angles = axes.secondary_xaxis("top")
    angles.set_xticks([18, 36, 90, 180, 360, 900], ["10°", "5°", "2°", "1°", "0.5°", "0.2°"])
    angles.set_xticks([], minor=True)
    figure.legend(loc="outside right center", frameon=False)
    save(figure, "spectra")


def draw_delensing(sky: xr.Dataset, templates: dict[str, np.ndarray]) -> None:
    observed = delensbench.filter_alm(sky.observed_alm.values[2], 1 / INSTRUMENT.beam(RECIPE.lmax))
    stages = {"observed B": observed}
    for method, template in templates.items():
        stages[f"less {method}'s template"] = observed - template
    stages["primordial B"] = sky.unlensed_alm.values[2]
    figure = Figure(figsize=(9.8, 2.5), layout="constrained")
    images = {title: patch_of(delensbench.filter_alm(alm, SCORED)) for title, alm in stages.items()}
    draw_row(figure, figure.subplots(1, 4), images, "μK")
    save(figure, "delensing")


def print_numbers(sky: xr.Dataset, spectra: delensbench.Spectra) -> None:
    def rms(spectrum: np.ndarray) -> np.ndarray:
        return np.sqrt(spectrum @ (2 * ELL + 1) / (4 * np.pi))

    unlensed, lensed = sky.unlensed_alm.values, sky.lensed_alm.values
    for name, alm in {"unlensed": unlensed, "lensed": lensed, "difference": lensed - unlensed}.items():
        print(f"rms of T, E and B in μK, {name}:", rms(delensbench.power_spectrum(alm)))
    deflection = rms(ELL * (ELL + 1) * delensbench.power_spectrum(sky.phi_alm.values))
    print(f"rms deflection: {np.degrees(deflection) * 60:.2f} arcmin; r = {float(sky.r):.4f}")
    print("Lensing over primordial BB at ℓ = 80:", spectra.lensing_bb[80] / spectra.unlensed[2, 80])


def main(folder: Path) -> None:
    store = folder / "lite.zarr"
    delensbench.generate(RECIPE, store, skies=SKY, layers="alm")
    sky = delensbench.open_dataset(store, SPLIT).sel(sky=SKY)
    spectra = delensbench.Spectra.from_table(sky.spectra.values).up_to(RECIPE.lmax)
    found = {}
    for method in ("qe", "oracle"):
        delensbench.run(method, store, folder / method, SPLIT)
        found[method] = xr.open_zarr(folder / method, group=SPLIT).sel(sky=SKY)
        evaluation = delensbench.evaluate(store, folder / method, SPLIT)
        print(f"A_lens of {method}: {evaluation.mean('a_lens', 'B', SPLIT):.3f}")
    draw_lensing(sky)
    draw_potential(sky, found["qe"].phi_alm.values)
    draw_spectra(spectra)
    draw_delensing(sky, {method: one.template_alm.values for method, one in found.items()})
    print_numbers(sky, spectra)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
