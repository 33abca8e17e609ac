"""Write the fingerprints of a shipped recipe: python scripts/make_fingerprints.py lite"""

import json
import sys

from delensbench import resources
from delensbench.datasets.fingerprints import fingerprint
from delensbench.datasets.recipe import SPLITS, load_recipe
from delensbench.datasets.skies import describe_sky, sky_seed
from delensbench.datasets.theory import theory_spectra
from delensbench.sky.simulation import simulate

recipe = load_recipe(sys.argv[1])
lines = []
for name in (name for split in SPLITS for name in recipe.sky_names(split)):
    info = describe_sky(recipe, name)
    spectra = theory_spectra(info.true_cosmology, recipe.lmax_drawn)
    seed = sky_seed(recipe, name, "fields")
    sky = simulate(spectra, info.instrument, recipe.lmax, seed, recipe.footprint, info.foregrounds)
    lines.append(f'"{name}": {json.dumps(fingerprint(sky))}')
    print(name, flush=True)
path = resources.DATASETS / "fingerprints" / f"{recipe.name}-{recipe.identity}.json"
path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
