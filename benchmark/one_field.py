"""How far T alone, or E alone, can be delensed: python benchmark/one_field.py STORE SKY...

The paper's networks each see one field. So `qe` and `iterative` are given a sky whose other fields are zero, and
told that those are lost under foregrounds.
"""

import sys
from dataclasses import dataclass, replace

import numpy as np

from delensbench.baselines.iterative import iterative
from delensbench.baselines.qe import qe
from delensbench.benchmark.evaluation import load_truth
from delensbench.benchmark.metrics import score_sky
from delensbench.datasets.store import Store

BLINDING = 1e8  # μK², far above any C_ℓ


@dataclass
class Blinds:
    is_seen: np.ndarray

    def spectra(self, lmax):
        return np.where(self.is_seen[:, None], 0, np.full(lmax + 1, BLINDING))


def main(path, *skies):
    store = Store.open(path)
    for sky in skies:
        observation, truth = store.observation(sky), load_truth(store, sky)
        for field in "TE":
            is_seen = np.array([name == field for name in "TEB"])
            alone = replace(observation, alm=observation.alm * is_seen[:, None], foreground_model=Blinds(is_seen))
            for method in (qe, iterative):
                scores = score_sky({field: method(alone)[field]}, truth).values
                residual, psnr = scores["residual", field], scores["psnr", field]
                print(f"{sky}, {field} alone, {method.__name__}: R {residual:.3f}, PSNR {psnr:.1f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
