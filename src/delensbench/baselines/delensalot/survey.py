"""What delensalot is told of a survey, and the simulations for its mean field."""

import hashlib
import json
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from delensbench.baselines.delensalot.process import UNLENSED_MARGIN
from delensbench.sky.footprint import Footprint
from delensbench.sky.harmonics import degrees
from delensbench.sky.observation import Observation
from delensbench.sky.simulation import B_LMIN, observe_pixels
from delensbench.sky.spectra import draw_unlensed
from delensbench.sky.threads import thread_count

# The residuals at which its conjugate gradients stop.
_TOLERANCES = {"temperature": 1e-4, "polarization": 1e-4}
_ITERATOR_TOLERANCE = 3e-4  # a tighter one takes longer to the same A_lens; no input of the mean field
_SEED = int.from_bytes(b"mean field")


@dataclass(frozen=True, eq=False)
class SurveyJob:
    """All but the maps. Nothing here depends on the observation's sky."""

    observation: Observation
    footprint: Footprint
    estimator: str  # delensalot's key: p for T and polarization, p_p for polarization

    @cached_property
    def settings(self) -> dict[str, Any]:
        observation = self.observation
        return {
            "key": self.estimator,
            "nside": observation.nside,
            "lmax": observation.lmax,
            "unlensed_lmax": min(observation.lmax + UNLENSED_MARGIN, observation.spectra.lmax),
            "b_lmin": B_LMIN,
            "colatitudes": self.footprint.colatitudes,
            "tolerances": _TOLERANCES,
        }

    @cached_property
    def arrays(self) -> dict[str, Any]:
        observation, spectra, lmax = self.observation, self.observation.spectra, self.observation.lmax
        hits = self.footprint.typical_hits
        white = observation.instrument.white_noise(lmax) / hits
        unlensed, lensed = spectra.unlensed.copy(), spectra.lensed.copy()
        unlensed[2], lensed[2] = 0, spectra.lensing_bb  # its filters have no primordial B
        return {
            "depth": self.footprint.on_rings(self.footprint.hits / hits),
            "beam": observation.beam,
            "white": white[:, -1],  # the noise power of T, E and B where the depth is 1
            # 1/f noise at that depth and foregrounds, without the beam
            "excess": (observation.noise / hits - white) / observation.beam**2 + observation.foregrounds,
            "unlensed": unlensed,
            "lensed": lensed,
            "phi_power": spectra.potential[0, : lmax + 1],
        }

    def simulation(self, index: int) -> np.ndarray:
        """T, Q and U (3, cell) of the fiducial model.

        The mean of a quadratic estimate depends on the maps' covariance alone. So Gaussian fields with the lensed
        spectra give the same mean field as lensed ones would, with less scatter and at far less cost.
        """
        observation, lmax = self.observation, self.observation.lmax
        rng = np.random.Generator(np.random.PCG64([_SEED, index]))
        spectra = observation.spectra.up_to(lmax)
        power = spectra.lensed + np.pad(observation.foregrounds, ((0, 1), (0, 0)))
        alm, _ = draw_unlensed(replace(spectra, unlensed=power), lmax, rng)
        alm[2, degrees(lmax) < B_LMIN] = 0
        return observe_pixels(alm, observation.instrument, self.footprint, rng)

    def digest(self) -> str:
        """Of all that the simulations' estimates are made from. The first stands for the code that draws them."""
        digest = hashlib.sha256(json.dumps(self.settings).encode())
        for values in (*self.arrays.values(), self.simulation(0)):
            digest.update(hashlib.sha256(values.tobytes()).digest())
        return digest.hexdigest()

    def write(
        self, folder: Path, pixels: np.ndarray, mean_field: np.ndarray | None = None, iterations: int = 0
    ) -> None:
        """The job for T, Q and U (3, cell): a reconstruction or, with no mean field, a bare quadratic estimate."""
        job = self.settings | {
            "iterations": iterations,
            "iterator_tolerance": _ITERATOR_TOLERANCE,
            "threads": thread_count(),
        }
        (folder / "job.json").write_text(json.dumps(job))
        np.savez(folder / "survey.npz", **self.arrays)
        np.save(folder / "tqu.npy", self.footprint.on_rings(pixels))
        if mean_field is not None:
            np.save(folder / "mean_field.npy", mean_field)
