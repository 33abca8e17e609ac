"""What cutting the sky costs: `python benchmark/uncut.py STORE SKY…` prints the A_lens of each survey sky, uncut.

The same lensed sky is observed over the whole sphere, with Gaussian foregrounds and the window's mean noise power, and
is scored in the survey's window.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from delensbench.baselines.iterative import iterative
from delensbench.baselines.qe import qe
from delensbench.benchmark.evaluation import load_truth
from delensbench.benchmark.metrics import score_sky
from delensbench.datasets.store import Store
from delensbench.sky.footprint import FULL_SKY
from delensbench.sky.harmonics import filter_alm, safe_divide, white_alm


def uncut(observation, lensed, rng):
    footprint, instrument = observation.footprint, observation.instrument
    factor = (
        float(np.average(safe_divide(1.0, footprint.hits), weights=footprint.window**2 * footprint.is_observed)) ** 0.5
    )
    even = replace(instrument, noise_t=factor * instrument.noise_t, noise_p=factor * instrument.noise_p)
    foregrounds = filter_alm(white_alm(rng, 3, observation.lmax), np.sqrt(observation.foregrounds))
    alm = even.observe(lensed + foregrounds, rng)
    return replace(observation, alm=alm, instrument=even, footprint=FULL_SKY, pixels=None)


if __name__ == "__main__":
    store, rng = Store.open(Path(sys.argv[1])), np.random.default_rng(0)
    for sky in sys.argv[2:]:
        truth = load_truth(store, sky)
        observation = uncut(store.observation(sky), truth.sky.lensed_alm, rng)
        for method in (qe, iterative):
            scores = score_sky({"template": method(observation)["template"]}, truth)
            print(f"{sky} {method.__name__}: A_lens {scores.values['a_lens', 'B']:.3f}", flush=True)
