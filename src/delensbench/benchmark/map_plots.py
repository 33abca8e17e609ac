"""The figures that show maps: the patch layout, a survey's footprint, and one patch of a prediction."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from delensbench.benchmark.evaluation import load_truth
from delensbench.benchmark.metrics import scored_pairs
from delensbench.benchmark.projections import close_up, project, sampled_directions, whole_sky
from delensbench.datasets.store import Store
from delensbench.errors import InputError
from delensbench.sky.footprint import Footprint
from delensbench.sky.harmonics import FIELDS
from delensbench.sky.healpix import alm_to_maps
from delensbench.sky.observation import Prediction
from delensbench.sky.patches import PATCH_COUNT
from delensbench.sky.rotations import rotate_alm, rotated_patches, rotation_matrix

_LAYOUT_WIDTH = 1400  # pixels
_PANEL_WIDTH = 700
_FULL_SKY_PATCH = 100


def central_patch(dataset: Store, rotation: int) -> int:
    """The patch to show if none is chosen: of a survey, the one with the most of the score window."""
    import healpy

    if not isinstance(footprint := dataset.footprint, Footprint):
        return _FULL_SKY_PATCH
    sample, points = sampled_directions(footprint)
    patches = healpy.vec2pix(4, *rotation_matrix(dataset.recipe.rotations[rotation]) @ points, nest=True)
    return int(np.bincount(patches, footprint.window[sample]).argmax())


def draw_footprint(figure: Figure, dataset: Store, sky: str) -> None:
    if not isinstance(footprint := dataset.footprint, Footprint):
        raise InputError(f"{dataset.recipe.name} covers the full sky, so it has no footprint to plot")
    projection = close_up(footprint, _PANEL_WIDTH)
    is_observed = project(projection, footprint.as_maps(footprint.hits)) > 0
    t, q, _ = dataset.pixels(sky)
    b = footprint.synthesize(dataset.alm(sky, "observed_alm", [2]), 0)[0]
    panels = {"hits": footprint.hits, "score window": footprint.window, "taper": footprint.taper}
    panels |= {"observed T [μK]": t, "observed Q [μK]": q, "B of the tapered data [μK]": b}
    figure.set_size_inches(15, 9)
    for axes, (title, values) in zip(figure.subplots(2, 3).flat, panels.items()):
        image, limit = project(projection, footprint.as_maps(values)), 3 * values.std()
        style: dict[str, Any] = {"cmap": "viridis"}
        if values.min() < 0:
            image, style = np.ma.masked_where(~is_observed, image), {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit}
        figure.colorbar(axes.imshow(image, origin="lower", **style), shrink=0.8)
        axes.set(title=title, xticks=[], yticks=[], facecolor="0.75")


def draw_layout(figure: Figure, dataset: Store, sky: str, rotation: int) -> None:
    import healpy

    alm = rotate_alm(dataset.alm(sky, "observed_alm", [0]), dataset.recipe.rotations[rotation])
    nside = dataset.recipe.nside
    projection = whole_sky(_LAYOUT_WIDTH)
    image, numbers = project(projection, alm_to_maps(alm, nside)[0]), project(projection, np.arange(float(PATCH_COUNT)))
    if isinstance(footprint := dataset.footprint, Footprint):
        turn = rotation_matrix(dataset.recipe.rotations[rotation]).T
        hits = project(projection, footprint.as_maps(footprint.hits), turn)
        image = np.ma.masked_where(hits == 0, image)
    borders = np.ma.filled((np.roll(numbers, 2, 0) != numbers) | (np.roll(numbers, 2, 1) != numbers), False)
    figure.set_size_inches(12, 7)
    axes = figure.subplots()
    limit = 3 * image.std()
    shown = axes.imshow(image, cmap="RdBu_r", vmin=-limit, vmax=limit, origin="lower", extent=projection.get_extent())
    axes.imshow(np.ma.masked_equal(borders, 0), cmap="Greys", vmin=0, vmax=1, origin="lower", extent=shown.get_extent())
    patches = dataset.layout.patches(rotation)
    for patch, x, y in zip(patches, *projection.vec2xy(*healpy.pix2vec(4, patches, nest=True))):
        axes.text(x, y, str(patch), ha="center", va="center", size=7, bbox={"color": "w", "alpha": 0.7, "pad": 1})
    axes.set_axis_off()
    figure.colorbar(shown, location="bottom", shrink=0.4, label="observed T [μK]")


def draw_patches(figure: Figure, dataset: Store, sky: str, prediction: Prediction, patch: int, rotation: int) -> None:
    recipe, truth = dataset.recipe, load_truth(dataset, sky)
    pairs = scored_pairs(prediction, truth)
    figure.set_size_inches(14, 3.1 * len(pairs) + 0.4)
    for (field, pair), row in zip(pairs.items(), figure.subplots(len(pairs), 4, squeeze=False)):
        alm = np.stack([truth.sky.observed_alm[FIELDS.index(field)], *pair])
        _, patches = next(rotated_patches(alm, recipe.nside, [recipe.rotations[rotation]]))
        name = "lensing B" if field == "B" and truth.is_cut else field
        observed, predicted, true = patches[patch]
        images = {
            "input": observed,
            "truth": true,
            "prediction": predicted,
            "prediction − truth": predicted - true,
        }
        for axes, (title, image) in zip(row, images.items()):
            limit = np.abs(true if title == "prediction" and true.any() else image).max() or 1
            figure.colorbar(axes.imshow(image, cmap="RdBu_r", vmin=-limit, vmax=limit, origin="lower"), label="μK")
            axes.set(title=f"{field if title == 'input' else name} {title}", xticks=[], yticks=[])
