"""SSIM and PSNR of patches, equal to scikit-image's with a Gaussian window.

The window is applied as a product with a small banded matrix, which BLAS does many times faster than a
sliding filter. scikit-image discards the border, so only the windows wholly inside a patch are needed.
"""

from functools import cache

import numpy as np

from delensbench.sky.threads import thread_map

WINDOW = 11  # σ = 1.5, cut at 3.5 σ
_SIGMA = 1.5
_K1, _K2 = 0.01, 0.03
_STRIP = 32  # rows of output per product


@cache
def _banded(rows: int) -> np.ndarray:
    taps = np.exp(-((np.arange(WINDOW) - WINDOW // 2) ** 2) / (2 * _SIGMA**2))
    matrix = np.zeros((rows, rows + WINDOW - 1), np.float32)
    for row in range(rows):
        matrix[row, row : row + WINDOW] = taps / taps.sum()
    return matrix


def _smooth(images: np.ndarray) -> np.ndarray:
    """Window means of (..., y, x), transposed."""
    for _ in range(2):
        rows = images.shape[-2] - WINDOW + 1
        smoothed = np.empty((*images.shape[:-2], rows, images.shape[-1]), np.float32)
        for start in range(0, rows, _STRIP):
            count = min(_STRIP, rows - start)
            strip = images[..., start : start + count + WINDOW - 1, :]
            np.matmul(_banded(count), strip, out=smoothed[..., start : start + count, :])
        images = smoothed.swapaxes(-1, -2)
    return images


def _score_patch(prediction: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    extent = np.ptp(truth)
    # In units of the range and about each patch's own mean, single precision loses nothing.
    t_mean, p_mean = truth.mean() / extent, prediction.mean() / extent
    planes = np.empty((4, *truth.shape), np.float32)
    t = np.subtract(truth / extent, t_mean, out=planes[0])
    p = np.subtract(prediction / extent, p_mean, out=planes[1])
    np.multiply(t, p, out=planes[2])
    np.add(t * t, p * p, out=planes[3])
    # From here on, each is a mean under the window about every pixel.
    t, p, product, squares = _smooth(planes)
    covariance = product - t * p
    summed_variances = squares - t * t - p * p
    structure = (2 * covariance + _K2**2) / (summed_variances + _K2**2)
    t += t_mean
    p += p_mean
    luminance = (2 * t * p + _K1**2) / (t * t + p * p + _K1**2)
    error = float(np.square((prediction - truth) / extent).mean())
    return float((structure * luminance).mean()), -10 * np.log10(error) if error else np.inf


def ssim_and_psnr(prediction: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """Means over patches (patch, y, x), with each truth patch's max − min as its range."""
    ssim, psnr = np.mean(thread_map(lambda pair: _score_patch(*pair), zip(prediction, truth)), axis=0)
    return float(ssim), float(psnr)
