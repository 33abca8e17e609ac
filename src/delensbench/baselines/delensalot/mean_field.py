"""The mean field of delensalot's quadratic estimate. It depends on the survey alone, so it is kept on disk."""

import hashlib
import io
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from zipfile import BadZipFile

import filelock
import numpy as np
import platformdirs

from delensbench.baselines.delensalot.process import MASKED_DRIVER, Peer
from delensbench.baselines.delensalot.survey import SurveyJob
from delensbench.errors import StoreError
from delensbench.log import log
from delensbench.sky.harmonics import alm_size, filter_alm, power_spectrum
from delensbench.storage.folder import Folder

_BAND_GROWTH = 1.3  # of the bands of L in which the mean field is compared with its noise


@dataclass(frozen=True, eq=False)
class MeanField:
    """Sums over the simulations done so far."""

    count: int
    total: np.ndarray  # of their quadratic estimates, (lm,)
    power: np.ndarray  # of the spectra of those, (L,)
    seconds: float  # inside delensalot

    @classmethod
    def empty(cls, lmax: int) -> "MeanField":
        return cls(0, np.zeros(alm_size(lmax), np.complex64), np.zeros(lmax + 1), 0.0)

    def plus(self, estimate: np.ndarray, seconds: float) -> "MeanField":
        estimate = estimate.astype(np.complex64)
        power = self.power + power_spectrum(estimate)
        return MeanField(self.count + 1, self.total + estimate, power, self.seconds + seconds)

    def filtered(self) -> np.ndarray:
        """The mean, Wiener-filtered against its Monte Carlo noise. Unfiltered, it would add N⁰ / count to φ."""
        mean = self.total / self.count
        measured = power_spectrum(mean)
        noise = (self.power / self.count - measured) / (self.count - 1)
        weight, start = np.zeros(len(measured)), 0
        while start < len(weight):
            band = slice(start, int(_BAND_GROWTH * start) + 4)
            if measured[band].sum() > max(0, noise[band].sum()):
                weight[band] = 1 - noise[band].sum() / measured[band].sum()
            start = band.stop
        return filter_alm(mean, weight)


def cache_path(job: SurveyJob, peer: Peer, simulations: int) -> Path:
    """The file for a mean field, named by all of its inputs."""
    key = hashlib.sha256(f"{job.digest()} {peer.source_digest()} {simulations}".encode()).hexdigest()
    return platformdirs.user_cache_path("delensbench") / "delensalot" / f"mean-field-{key[:32]}.npz"


def mean_field(job: SurveyJob, peer: Peer, simulations: int) -> MeanField:
    """From the cache, with whichever simulations it still lacks. Each is saved as it ends."""
    path = cache_path(job, peer, simulations)
    folder = Folder(path.parent)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(path.with_suffix(".lock")).acquire()  # skies that run side by side wait for one
    except OSError as error:
        raise StoreError(f"cannot keep delensalot's mean field in {folder}: {error.strerror}") from error
    with lock:
        folder.sweep(f"{path.name}.*")
        sums = _read(folder, path.name) or MeanField.empty(job.observation.lmax)
        for index in range(sums.count, simulations):
            what = f"mean-field simulation {index + 1} of {simulations}"
            log.info(f"delensalot: {what}, kept in {folder}")
            result = peer.run(MASKED_DRIVER, partial(job.write, pixels=job.simulation(index)), what)
            sums = sums.plus(result["estimate"], float(result["seconds"]))
            with folder.replacing(path.name, ".npz") as unfinished:
                np.savez(unfinished, **vars(sums))
    return sums


def _read(folder: Folder, name: str) -> MeanField | None:
    """None if it is absent or damaged."""
    try:
        with np.load(folder.read(name, io.BytesIO)) as file:
            return MeanField(int(file["count"]), file["total"], file["power"], float(file["seconds"]))
    except (FileNotFoundError, BadZipFile, EOFError, KeyError, ValueError):
        return None
