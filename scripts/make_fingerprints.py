"""Write the fingerprints that a shipped recipe lacks: python scripts/make_fingerprints.py lite"""

import json
import sys

from delensbench import resources
from delensbench.datasets.fingerprints import fingerprint
from delensbench.datasets.recipe import load_recipe
from delensbench.datasets.skies import describe_sky, sky_seed
from delensbench.datasets.theory import theory_spectra
from delensbench.sky.simulation import simulate

recipe = load_recipe(sys.argv[1])
path = resources.DATASETS / "fingerprints" / f"{recipe.name}-{recipe.identity}.json"
found = json.loads(path.read_bytes()) if path.exists() else {}
for name in recipe.all_skies():
    if name not in found:
        info = describe_sky(recipe, name)
        spectra = theory_spectra(info.true_cosmology, recipe.lmax_drawn)
        seed = sky_seed(recipe, name, "fields")
        found[name] = fingerprint(
            simulate(spectra, info.instrument, recipe.lmax, seed, recipe.footprint, info.foregrounds)
        )
        lines = [f'"{sky}": {json.dumps(values)}' for sky, values in found.items()]
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        print(name, flush=True)
