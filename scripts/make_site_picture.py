"""Draw the site's before-and-after picture from a run of `iterative`: python scripts/make_site_picture.py STORE

STORE is a copy of `lite` that holds test-000, or a new folder in which that sky is then generated.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.image import imsave

import delensbench
from delensbench.benchmark.sources import open_predictions
from delensbench.datasets.store import Store

# The site's caption, in templates/introduction.html, names these.
RECIPE, SKY, METHOD = "lite", "test-000", "iterative"
PATCH = 100
NSIDE = 1024  # twice the dataset's, for a smooth picture of 256² pixels
FOLDER = Path(__file__).parents[1] / "src/delensbench/leaderboard/templates"


def temperature_patch(alm: np.ndarray) -> np.ndarray:
    """One patch (y, x) of the map of alm (lm,), both in μK."""
    _, patches = next(delensbench.rotated_patches(alm[None], NSIDE, [(0, 0)]))
    return patches[PATCH, 0]


def main(path: str) -> None:
    """Write the three panels beside the site's templates, from the store at `path`."""
    if not Path(path).exists():
        delensbench.generate(RECIPE, path, skies=SKY, layers="alm")
    store = Store.open(path)
    if store.identity != delensbench.load_recipe(RECIPE).identity:
        sys.exit(f"{path} is not a copy of {RECIPE}")
    observation = store.observation(SKY)
    with tempfile.TemporaryDirectory() as predictions:
        delensbench.run(METHOD, path, predictions, skies=SKY)
        predicted = open_predictions(predictions, store, delensbench.Conventions()).read(SKY, observation)["T"]

    # With the beam left in, "before" would show its blur as well as the lensing.
    observed = temperature_patch(delensbench.filter_alm(observation.alm[0], 1 / observation.beam))
    true = temperature_patch(store.alm(SKY, "unlensed_alm")[0])
    before, after = observed - true, temperature_patch(predicted) - true
    panels = {"observed": (observed, observed.std()), "before": (before, before.std()), "after": (after, before.std())}
    for name, (image, scale) in panels.items():
        colours = {"cmap": "RdBu_r", "vmin": -3 * scale, "vmax": 3 * scale}
        imsave(FOLDER / f"{name}.webp", image, origin="lower", pil_kwargs={"quality": 70}, **colours)
        print(f"{name}: {image.std():.1f} μK rms")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
