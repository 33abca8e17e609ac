"""How lensing couples multipoles: the traces behind the quadratic estimator's normalisation.

To first order, lensing by φ adds D X = ∇φ·∇X to each field. For isotropic (3, 3, ℓ) matrices A and B over
T, E and B, traces such as tr(A D B D†) are functions of φ's multipole L. Each is a product of two
correlation functions, so it takes O(ℓ²) with Wigner d transforms (Dvorkin & Smith 2009).
"""

from itertools import product

import ducc0
import numpy as np

from delensbench.sky.harmonics import map_variance

# T, −(E + iB)/√2 and −(E − iB)/√2 have spins 0, 2 and −2, and D does not mix them.
_SPINS = (0, 2, -2)
_TO_SPIN = np.array([[2**0.5, 0, 0], [0, -1, -1j], [0, -1, 1j]]) / 2**0.5


def covariance(tt: np.ndarray, ee: np.ndarray, bb: np.ndarray, te: np.ndarray) -> np.ndarray:
    """The (3, 3, ℓ) matrix of four spectra."""
    zero = np.zeros_like(tt)
    return np.array([[tt, te, zero], [te, ee, zero], [zero, zero, bb]])


def multiply(*matrices: np.ndarray) -> np.ndarray:
    """The product of (3, 3, ℓ) matrices, up to the lowest of their band limits."""
    size = min(matrix.shape[-1] for matrix in matrices)
    result = matrices[0][..., :size]
    for matrix in matrices[1:]:
        result = np.einsum("ijl,jkl->ikl", result, matrix[..., :size])
    return result


def invert(matrix: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The inverse of a (3, 3, ℓ) matrix over the fields and multipoles `kept` (3, ℓ), and zero elsewhere."""
    both = kept[:, None] & kept[None, :]
    padded = np.where(both, matrix, np.eye(3)[:, :, None])
    return both * np.linalg.inv(padded.transpose(2, 0, 1)).transpose(1, 2, 0)


def _in_spins(matrix: np.ndarray) -> np.ndarray:
    return np.einsum("si,ijl,tj->stl", _TO_SPIN, matrix, _TO_SPIN.conj()).real


def _ladder(size: int, spin: int, step: int) -> np.ndarray:
    """The factor by which a derivative takes a harmonic from `spin` to `spin + step`."""
    ell = np.arange(size)
    return np.sqrt(np.maximum((ell - step * spin) * (ell + step * spin + 1), 0))


class _Wigner:
    """Sums over ℓ of d^ℓ_{s t}(θ), and integrals of it, exact for three factors of total degree `degree`."""

    def __init__(self, degree: int) -> None:
        self.theta = ducc0.misc.GL_thetas(degree // 2 + 2)
        self.weights = ducc0.misc.GL_weights(len(self.theta), 1)

    def _transform(self, s: int, t: int, lmax: int) -> tuple[dict, np.ndarray, np.ndarray]:
        """ducc0's arguments, its normalisation, and the mix of its two components that is d_{st}."""
        sign = 1 if s >= 0 else (-1) ** (s - t)
        s, t = (s, t) if s >= 0 else (-s, -t)
        options = {
            "theta": self.theta,
            "lmax": lmax,
            "spin": abs(t),
            "mode": "GRAD_ONLY" if t else "STANDARD",
        }
        options |= {"mval": np.array([s], np.uint64), "mstart": np.zeros(1, np.uint64)}
        mix = np.array([1] if t == 0 else [-1, 1j] if t > 0 else [-((-1) ** t), -1j * (-1) ** t])
        ell = np.arange(lmax + 1)
        return options, np.sqrt((2 * ell + 1) / (4 * np.pi)) * (ell >= max(s, abs(t))), sign * mix

    def correlation(self, spectrum: np.ndarray, s: int, t: int) -> np.ndarray:
        """Σ (2ℓ+1)/4π C_ℓ d^ℓ_{st}(θ)."""
        options, norm, mix = self._transform(s, t, len(spectrum) - 1)
        legendre = ducc0.sht.alm2leg(alm=(spectrum * norm).astype(complex)[None], **options)
        return (mix @ legendre[:, :, 0]).real

    def spectrum(self, correlation: np.ndarray, s: int, t: int, lmax: int) -> np.ndarray:
        """2π ∫ ξ(θ) d^ℓ_{st}(θ) d cos θ."""
        options, norm, mix = self._transform(s, t, lmax)
        legendre = np.multiply.outer(mix.conj(), correlation * self.weights).astype(complex)
        values = ducc0.sht.leg2alm(leg=legendre[:, :, None], **options)[0].real
        return np.divide(values, norm, out=np.zeros(lmax + 1), where=norm > 0)


def _spin_pairs(*matrices: np.ndarray) -> list[tuple[int, int, float, list[np.ndarray]]]:
    """Spins s and t, a multiplicity and the elements. (−s, −t) adds the same as (s, t), so it is left out."""
    in_spins = [_in_spins(matrix) for matrix in matrices]
    pairs = [(0, 0, 1.0), (0, 1, 2.0), (1, 0, 2.0), (1, 1, 2.0), (1, 2, 2.0)]
    terms = []
    for i, j, count in pairs:
        elements = [matrix[i, j] for matrix in in_spins]
        if all(element.any() for element in elements):
            terms.append((_SPINS[i], _SPINS[j], count, elements))
    return terms


def _trace(a: np.ndarray, b: np.ndarray, lmax: int, adjoint: bool) -> np.ndarray:
    """tr(A D B D†) if `adjoint`, otherwise tr(Aᵀ D B D), for one unit mode of φ at each L."""
    wigner = _Wigner(a.shape[-1] + b.shape[-1] + lmax)
    totals = {1: np.zeros_like(wigner.theta), -1: np.zeros_like(wigner.theta)}
    for s, t, count, (a_st, b_st) in _spin_pairs(a, b):
        if adjoint:
            left = dict.fromkeys((1, -1), wigner.correlation(a_st, s, t))
        else:
            left = {n: wigner.correlation(a_st * _ladder(len(a_st), t, n), s, t + n) for n in (1, -1)}
        for m, n in product((1, -1), repeat=2):
            weighted = b_st * _ladder(len(b_st), s, m)
            if adjoint:
                totals[m * n] += count * left[n] * wigner.correlation(weighted * _ladder(len(b_st), t, n), s + m, t + n)
            else:
                totals[-m * n] -= count * left[n] * wigner.correlation(weighted, s + m, t)
    big_l = np.arange(lmax + 1)
    return big_l * (big_l + 1) / 4 * sum(wigner.spectrum(total, 1, sign, lmax) for sign, total in totals.items())


def response(inverse: np.ndarray, signal: np.ndarray, lmax: int) -> np.ndarray:
    """The Fisher information on each mode of φ, which is 1/N⁰, for data filtered by `inverse`."""
    wiener = multiply(signal, inverse)
    direct = _trace(inverse, multiply(wiener, signal), lmax, adjoint=True)
    return direct + _trace(wiener.swapaxes(0, 1), wiener, lmax, adjoint=False)


def log_determinant_curvature(inverse: np.ndarray, signal: np.ndarray, lmax: int) -> np.ndarray:
    """The second derivative in φ of ½ ln det of the lensed covariance: the mean field that φ induces."""
    wiener = np.einsum("ssl->sl", _in_spins(multiply(signal, inverse)))
    ell, big_l = np.arange(wiener.shape[-1]), np.arange(lmax + 1)
    laplacian = ell * (ell + 1) - np.square(_SPINS)[:, None]
    smoothing = big_l * (big_l + 1) / (8 * np.pi) * np.sum((2 * ell + 1) * laplacian * wiener)
    return _trace(inverse, signal, lmax, adjoint=True) - smoothing - response(inverse, signal, lmax)


def scattered_power(signal: np.ndarray, phi_power: np.ndarray, lmax: int) -> np.ndarray:
    """The TT, EE and BB power (3, ℓ) that lensing moves into each multipole, to first order."""
    wigner = _Wigner(signal.shape[-1] + len(phi_power) + lmax)
    big_l = np.arange(len(phi_power))
    deflection = {sign: wigner.correlation(phi_power * big_l * (big_l + 1), 1, sign) for sign in (1, -1)}
    in_spins = _in_spins(signal)
    spectra = []
    for i, j in ((0, 0), (1, 1), (1, 2)):
        s, t, total = _SPINS[i], _SPINS[j], np.zeros_like(wigner.theta)
        for m, n in product((1, -1), repeat=2):
            weighted = in_spins[i, j] * _ladder(signal.shape[-1], s, m) * _ladder(signal.shape[-1], t, n)
            total += deflection[m * n] * wigner.correlation(weighted, s + m, t + n) / 4
        spectra.append(wigner.spectrum(total, s, t, lmax))
    tt, plus, minus = spectra
    return np.maximum([tt, plus + minus, plus - minus], 0)


def spread_by_mask(spectrum: np.ndarray, mask_power: np.ndarray, spins: tuple[int, int] = (0, 0)) -> np.ndarray:
    """The spectrum of a field times a mask, over the mask's mean square (Hivon et al. 2002).

    The spins are (0, 0) for a scalar, (2, 2) for EE + BB, and (2, −2) for EE − BB.
    """
    wigner = _Wigner(2 * len(spectrum) + len(mask_power))
    mask = wigner.correlation(mask_power, 0, 0) / map_variance(mask_power)
    return wigner.spectrum(mask * wigner.correlation(spectrum, *spins), *spins, len(spectrum) - 1)
