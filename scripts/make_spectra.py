"""Write the shipped recipes' theory spectra. It needs camb 2.0.5: python scripts/make_spectra.py"""

import sys
from importlib.metadata import version

from delensbench.datasets.recipe import load_recipe, shipped_recipes
from delensbench.datasets.skies import describe_sky
from delensbench.datasets.spectrum_files import write_spectra
from delensbench.datasets.theory import SHIPPED_CAMB, SPECTRA
from delensbench.sky.boltzmann import camb_spectra
from delensbench.sky.spectra import Cosmology

if version("camb") != SHIPPED_CAMB:
    sys.exit(f"The released skies have the spectra of camb {SHIPPED_CAMB}: pip install camb=={SHIPPED_CAMB}")

by_band_limit: dict[int, list[Cosmology]] = {}
for recipe in map(load_recipe, shipped_recipes()):
    cosmologies = by_band_limit.setdefault(recipe.lmax_drawn, [recipe.fiducial])
    cosmologies += [describe_sky(recipe, name).true_cosmology for name in recipe.all_skies()]

for lmax, cosmologies in by_band_limit.items():
    path = SPECTRA / f"{lmax}.npz"
    write_spectra(path, {cosmology: camb_spectra(cosmology, lmax) for cosmology in cosmologies})
    print(path, f"{path.stat().st_size:,} bytes", flush=True)
