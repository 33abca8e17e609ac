"""Fitting a map's band powers with the CMB, an instrument, and room for what a real sky adds.

The model of each field is (CMB + diffuse foregrounds + point sources) × b_ℓ² + N_ℓ. Priors keep the CMB near the
fiducial one. Foregrounds can only add power, and are seen through the beam, which tells them from noise.
A map of pixel averages also has a window, and power aliased from scales finer than its pixels.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares

from delensbench.sky.harmonics import FIELDS
from delensbench.sky.instrument import ARCMIN
from delensbench.sky.simulation import B_LMIN
from delensbench.workflows.bands import Bands, make_bands

_PIVOT = 80
# The width of each parameter's Gaussian prior. All but the shift and the beam's are logarithms of power.
_COSMOLOGY = {"amplitude": 0.15, "tilt": 0.05, "shift": 0.02, "polarization": 0.08}
_SKY_PRIORS = _COSMOLOGY | {"lensing": 0.1, "lensing_fall": 0.03}
# A simulation drawn to a low ℓ lacks much of the lensing B, the more so at high ℓ. It has no foregrounds.
_SIMULATION_PRIORS = _COSMOLOGY | {"lensing": 2.0, "lensing_fall": 2.0}
_STATED_INSTRUMENT = {"beam": 0.06, "smoothing": 1e-3, "noise_t": 0.12, "noise_p": 0.12}
_FREE_INSTRUMENT = {"beam": 2.0, "smoothing": 10.0, "noise_t": 4.0, "noise_p": 4.0}
# Multipoles that are not tested may be filtered out, or be swamped; a taper brings some of their power in.
# A survey may also have taken out the sky's B at low ℓ.
_FILTERING = {"untested_t": 3.0, "untested_p": 3.0, "low_b": 3.0}
_LIMITS = {"beam": (-1, 40), "smoothing": (-0.02, 40), "shift": (-0.1, 0.1), "lensing_fall": (-0.1, 40)}
_LIMITS |= {"low_b": (-20, 0.1)}
_DIFFUSE_SLOPE, _SLOPE_WIDTH = -2.5, 0.4  # of the C_ℓ of dust and synchrotron
# The most C_ℓ in μK² that foregrounds may have: diffuse ones at the pivot, and point sources.
# Polarized sources at their limit act as 24 μK·arcmin of noise, and more than that should be stated as noise.
_MAX_DIFFUSE = {"T": 1e5, "E": 1e2, "B": 1e2}
_MAX_SOURCES = {"T": 0.2, "E": 5e-5, "B": 5e-5}
# How far each part may stray from its smooth model in a band. Foregrounds are far from Gaussian.
_CMB_SCATTER = {"T": 0.03, "E": 0.04, "B": 0.015}
_SIMULATION_SCATTER = _CMB_SCATTER | {"B": 0.06}
_REIONIZATION_SCATTER, _REIONIZATION_LMAX = 0.3, 20
_TENSOR_SCATTER, _TENSOR_LMAX = 0.12, 120  # r is not known
_DIFFUSE_SCATTER, _SOURCE_SCATTER = 0.3, 0.03
_ALIAS_SCATTER = 0.25
_LEAK_SCATTER = 0.2  # of the power that a taper moves; it comes from few places
_EVIDENT = 3  # σ in some band, for a field's added power to be more than a fluctuation
_FAINTEST_NOISE = (0.01 * ARCMIN) ** 2  # a stated noise of zero cannot be scaled


@dataclass(frozen=True, eq=False)
class Model:
    """What a map is stated to be. All start at ℓ = 0."""

    cmb: np.ndarray  # lensed TT, EE and BB in μK², (3, ℓ)
    beam: np.ndarray  # b_ℓ, (ℓ,)
    noise: np.ndarray  # N_ℓ of T, E and B in μK², (3, ℓ)
    bands: Bands | None = None  # by default, those of a full sky of even depth
    window: np.ndarray | float = 1.0  # the pixel window (ℓ,), if the pixels are averages


@dataclass(frozen=True, eq=False)
class BandFit:
    """Arrays are (field, band), of mean C_ℓ in μK² unless they say otherwise."""

    fields: list[str]
    edges: np.ndarray  # the first ℓ of each band, and one past the last: (field, band + 1)
    measured: np.ndarray
    stated: np.ndarray  # the model as given, with no foregrounds
    fitted: np.ndarray
    foregrounds: np.ndarray  # their part of `fitted`
    pulls: np.ndarray  # measured against fitted, in σ
    chi_squared: float  # of the pulls and the priors
    cost: float  # −2 ln(posterior), which also counts the scatter that foregrounds bring
    beam: np.ndarray  # the fitted b_ℓ, (ℓ,)
    noise: np.ndarray  # the fitted N_ℓ at the highest ℓ tested, (field,)
    added: np.ndarray  # evident foregrounds and aliasing in T, E and B, without the beam, (3, ℓ)


def fit_bands(measured: Mapping[str, np.ndarray], model: Model, free_instrument: bool = False) -> BandFit:
    """Find the sky that best explains a map's spectra.

    Parameters
    ----------
    measured
        C_ℓ (ℓ,) in μK² of some of T, E and B, from ℓ = 0, with the beam and the noise in.
    model
        What the map is stated to be, to at least the same ℓ.
    free_instrument
        Whether to fit the beam's width and the noise levels too. Otherwise they may be off by a few percent.

    Returns
    -------
    The best fit.
    """
    instrument_priors = _FILTERING | (_FREE_INSTRUMENT if free_instrument else _STATED_INSTRUMENT)
    real_sky = _Problem(measured, model, _SKY_PRIORS | instrument_priors, is_real=True)
    simulation = _Problem(measured, model, _SIMULATION_PRIORS | instrument_priors, is_real=False)
    # There are several minima: with foregrounds or without, and near the stated beam or far from it.
    fits = []
    for problem, foreground_share in ((real_sky, 1e-3), (real_sky, 0.5), (simulation, 1e-3)):
        for beam in (0, -0.9) if free_instrument else (0,):
            start = problem.start(foreground_share, beam)
            solution = least_squares(
                problem.residuals, start, bounds=problem.bounds, x_scale=problem.steps, ftol=1e-4, max_nfev=100
            )
            fits.append(problem.fit(solution.x))
    return min(fits, key=lambda fit: fit.cost)


class _Problem:
    """Its parameters: those with priors, then each field's ln(diffuse), its slope, ln(sources) and ln(aliasing)."""

    def __init__(
        self, measured: Mapping[str, np.ndarray], model: Model, priors: dict[str, float], is_real: bool
    ) -> None:
        self.priors, self.is_real = priors, is_real
        self.fields = [name for name in FIELDS if name in measured]
        rows = [FIELDS.index(name) for name in self.fields]
        lmax = len(measured[self.fields[0]]) - 1
        self.bands = model.bands or make_bands(self.fields, lmax)
        self.edges, first = self.bands.edges, self.bands.edges[:, :-1]
        self.ell = np.maximum(np.arange(lmax + 1.0), 1)

        # Flat below the bands: what a taper leaked from a diverging power law could stand in for the power within them.
        self.log_ell = np.log(np.maximum(self.ell, min(self.edges.min(), _PIVOT)) / _PIVOT)

        self.cmb = model.cmb[rows, : lmax + 1]
        self.cmb_slope = np.gradient(self.cmb * self.ell**2, axis=1) / self.ell  # its change as the peaks shift
        self.log_beam = np.log(np.maximum(model.beam[: lmax + 1] ** 2, 1e-30))
        self.window_squared = (model.window * np.ones_like(model.beam))[: lmax + 1] ** 2
        # Aliasing grows as the window falls. It is at most the power near the pixel scale; E's goes into B too.
        near_pixel_scale = (model.cmb[:, : lmax + 1] * np.exp(self.log_beam))[:, lmax // 2 :].mean(axis=1)
        self.most_aliased = np.outer(near_pixel_scale[np.minimum(rows, 1)], 1 - self.window_squared)
        self.noise = np.maximum(model.noise[rows, : lmax + 1], _FAINTEST_NOISE)
        sky = self.cmb * np.exp(self.log_beam) * self.window_squared
        self.stated = self.bands.of_sky(sky) + self.bands.of_noise(self.noise)
        self.leaked = np.abs(self.bands.of_sky(sky) - self.bands.mean(sky))
        self.measured = np.maximum(self.bands.mean(np.stack([measured[name] for name in self.fields])), 1e-100)
        self.is_t = np.array(self.fields)[:, None] == "T"
        is_b = np.array(self.fields)[:, None] == "B"
        self.is_low_b = is_b & (self.ell < B_LMIN)
        self.is_untested = (self.ell < self.edges[:, :1]) | (self.ell >= self.edges[:, -1:])

        by_field = _CMB_SCATTER if is_real else _SIMULATION_SCATTER
        scatter = np.array([[by_field[name]] for name in self.fields])
        scatter = np.where(first < _REIONIZATION_LMAX, _REIONIZATION_SCATTER, scatter)
        scatter = np.where(is_b & (first < _TENSOR_LMAX), np.maximum(scatter, _TENSOR_SCATTER), scatter)
        self.clean_variance = self.bands.cosmic_variance + scatter**2

        limits = _LIMITS if is_real else _LIMITS | {"lensing": (-20, 0.1)}
        lowest = [limits.get(name, (-20, 40))[0] for name in priors]
        highest = [limits.get(name, (-20, 40))[1] for name in priors]
        for name in self.fields:
            lowest += [-40, -4, -40, -20]
            highest += [np.log(_MAX_DIFFUSE[name]), -1.5, np.log(_MAX_SOURCES[name]), 0]
        self.bounds = np.array([lowest, highest], float)
        self.steps = np.minimum([*priors.values(), *[1] * (len(lowest) - len(priors))], 1)  # for the solver

    def start(self, foreground_share: float, beam: float) -> np.ndarray:
        # Away from the bounds, where the solver stalls.
        named = {"beam": beam, "low_b": -0.1} | ({} if self.is_real else {"lensing": -0.5, "lensing_fall": 0.3})
        values = [named.get(name, 0.0) for name in self.priors]
        shapes = self.bands.mean(np.tile((self.ell / _PIVOT) ** _DIFFUSE_SLOPE, (len(self.fields), 1)))
        for measured, diffuse_shape in zip(self.measured, shapes):
            diffuse, sources = foreground_share * measured[0] / diffuse_shape[0], foreground_share * measured[-1]
            values += [np.log(diffuse), _DIFFUSE_SLOPE, np.log(sources), -4]
        return np.clip(values, self.bounds[0], self.bounds[1] - 0.05)

    def _instrument(self, named: dict[str, float]) -> tuple[np.ndarray, np.ndarray]:
        """b_ℓ², and each field's factor on the noise."""
        log_beam = (1 + named["beam"]) * self.log_beam - named["smoothing"] * (self.ell / self.ell[-1]) ** 2
        return np.exp(log_beam) * self.window_squared, np.exp(
            [named["noise_t" if name == "T" else "noise_p"] for name in self.fields]
        )

    def _added(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The spectra (field, ℓ) of diffuse emission and of sources, without the beam, and of aliasing."""
        log_diffuse, slope, log_sources, log_aliased = parameters[len(self.priors) :].reshape(-1, 4).T[:, :, None]
        diffuse = np.exp(log_diffuse + slope * self.log_ell)
        return diffuse * self.is_real, np.exp(log_sources) * self.is_real, np.exp(log_aliased) * self.most_aliased

    def _bands(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The total, its foregrounds, and the variance that they, aliasing and leaks add to its logarithm."""
        named = dict(zip(self.priors, parameters))
        beam_squared, noise_factors = self._instrument(named)
        cmb = np.maximum(self.cmb + named["shift"] * self.cmb_slope, 0)
        cmb *= np.exp(named["amplitude"]) * (self.ell / 500) ** named["tilt"]
        for name, spectrum in zip(self.fields, cmb):
            if name != "T":
                spectrum *= np.exp(named["polarization"])
            if name == "B":
                spectrum *= np.exp(named["lensing"] - named["lensing_fall"] * (self.ell / self.ell[-1]) ** 2)
        untested = np.exp(np.where(self.is_t, named["untested_t"], named["untested_p"]))
        kept = np.where(self.is_untested, untested, 1)
        response = beam_squared * kept * np.where(self.is_low_b, np.exp(named["low_b"]), 1)
        diffuse, sources, aliased = self._added(parameters)
        parts = np.array([cmb * response, diffuse * response, sources * response, aliased])
        cmb, diffuse, sources, aliased = self.bands.of_sky(parts)
        total = cmb + diffuse + sources + aliased + self.bands.of_noise(noise_factors[:, None] * self.noise * kept)
        scatter = (_DIFFUSE_SCATTER * diffuse) ** 2 + (_SOURCE_SCATTER * sources) ** 2 + (_ALIAS_SCATTER * aliased) ** 2
        return total, diffuse + sources, (scatter + (_LEAK_SCATTER * self.leaked) ** 2) / total**2

    def _terms(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The pulls of the bands and of the priors, and the Gaussian likelihood's √ln(variance)."""
        total, _, added_variance = self._bands(parameters)
        pulls = np.log(self.measured / total) / np.sqrt(self.clean_variance + added_variance)
        count = len(self.priors)
        slopes = (parameters[count + 1 :: 4] - _DIFFUSE_SLOPE) / _SLOPE_WIDTH
        priors = np.concatenate([parameters[:count] / list(self.priors.values()), slopes])
        return pulls, priors, np.sqrt(np.log1p(added_variance / self.clean_variance))

    def residuals(self, parameters: np.ndarray) -> np.ndarray:
        return np.concatenate([term.ravel() for term in self._terms(parameters)])

    def fit(self, parameters: np.ndarray) -> BandFit:
        total, foregrounds, _ = self._bands(parameters)
        pulls, priors, widths = self._terms(parameters)
        beam_squared, noise_factors = self._instrument(dict(zip(self.priors, parameters)))
        chi_squared = float(np.sum(pulls**2) + np.sum(priors**2))
        return BandFit(
            fields=self.fields,
            edges=self.edges,
            measured=self.measured,
            stated=self.stated,
            fitted=total,
            foregrounds=foregrounds,
            pulls=pulls,
            chi_squared=chi_squared,
            cost=chi_squared + float(np.sum(widths**2)),
            beam=np.sqrt(beam_squared),
            noise=noise_factors * self.noise[np.arange(len(self.fields)), self.edges[:, -1] - 1],
            added=self._evidently_added(parameters, total, beam_squared),
        )

    def _evidently_added(self, parameters: np.ndarray, total: np.ndarray, beam_squared: np.ndarray) -> np.ndarray:
        diffuse, sources, aliased = self._added(parameters)
        spectra = diffuse + sources + aliased / np.maximum(beam_squared, 1e-30)
        error = np.sqrt(self.clean_variance * total**2 + (_LEAK_SCATTER * self.leaked) ** 2)
        is_evident = np.any(self.bands.mean(spectra * beam_squared) > _EVIDENT * error, axis=1)
        added = np.zeros((3, len(self.ell)))
        added[[FIELDS.index(name) for name in self.fields], 2:] = spectra[:, 2:] * is_evident[:, None]
        return added
