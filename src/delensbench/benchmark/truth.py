"""What one sky is scored against, and its scores."""

from dataclasses import dataclass, field

import numpy as np

from delensbench.sky.footprint import FULL_SKY, Coverage, Footprint
from delensbench.sky.harmonics import alm_lmax, filter_alm
from delensbench.sky.instrument import Instrument
from delensbench.sky.simulation import Sky
from delensbench.sky.spectra import Spectra

Key = tuple[str, str]  # metric, field


@dataclass(frozen=True, eq=False)
class Truth:
    sky: Sky
    nside: int
    instrument: Instrument
    spectra: Spectra  # this sky's
    fiducial: Spectra
    fiducial_r: float
    footprint: Coverage = FULL_SKY

    @property
    def lmax(self) -> int:
        return alm_lmax(self.sky.phi_alm)

    @property
    def is_cut(self) -> bool:
        """A survey withholds B at low ℓ, so there the task is the lensing B and not the primordial."""
        return isinstance(self.footprint, Footprint)

    @property
    def lensing_b(self) -> np.ndarray:
        return self.sky.lensed_alm[2] - self.sky.unlensed_alm[2]

    @property
    def deconvolved_b(self) -> np.ndarray:
        return filter_alm(self.sky.observed_alm[2], 1 / self.instrument.beam(self.lmax))


@dataclass
class SkyScores:
    values: dict[Key, float] = field(default_factory=dict)
    absent: dict[Key, str] = field(default_factory=dict)  # why each undefined metric is so
    spectra: dict[str, dict[str, list[float]]] = field(default_factory=dict)  # binned D_ℓ by field and kind
