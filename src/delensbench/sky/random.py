"""Random numbers that are the same on every machine and with every NumPy.

NumPy promises to keep the raw output of a seeded PCG64, but not what `Generator` makes of it. So the normal
deviates are made here, by the ziggurat of Marsaglia & Tsang (2000). They are those of NumPy 2.4's
`standard_normal(dtype=float32)` on x86, which drew the released skies, but for the last bit of one in a million.
"""

import math

import numpy as np

_LAYERS = 256
_TAIL_START = 3.6541528853610088
_LAYER_AREA = 0.004928673233974655
_MAGNITUDES = 2**23  # a 32-bit word holds a layer in 8 bits, a sign, and then a magnitude
_BLOCK = 1 << 17  # words at a time, so that they stay in cache
_LOOKAHEAD = 64  # more words than one deviate will ever use


def _ziggurat() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each layer's width, the magnitude below which a point is surely under the curve, and the curve's height.

    Layer 0 is the base with the tail. Layer 1 is the top, and the rest go downwards.
    """
    edges = np.zeros(_LAYERS)
    edges[-1] = _TAIL_START
    for layer in range(_LAYERS - 2, 0, -1):
        below = edges[layer + 1]
        edges[layer] = math.sqrt(-2 * math.log(_LAYER_AREA / below + math.exp(-(below**2) / 2)))
    heights = np.exp(-(edges**2) / 2)
    widths = np.append(_LAYER_AREA / heights[-1], edges[1:])
    inner = np.rint(np.roll(edges, 1) / widths * _MAGNITUDES)
    return (widths / _MAGNITUDES).astype(np.float32), inner.astype(np.float32), heights.astype(np.float32)


_WIDTHS, _INNER, _HEIGHTS = _ziggurat()
_SIGNED_WIDTHS, _SIGNED_INNER = np.append(_WIDTHS, -_WIDTHS), np.tile(_INNER, 2)


def uniforms(rng: np.random.Generator, count: int) -> np.ndarray:
    """Double-precision deviates in [0, 1)."""
    return (rng.bit_generator.random_raw(count) >> 11) / 2**53


def normals(rng: np.random.Generator, count: int) -> np.ndarray:
    """Single-precision deviates of zero mean and unit variance."""
    result = np.empty(count, np.float32)
    filled, unused = 0, np.empty(0, np.uint32)
    while filled < count:
        raw = rng.bit_generator.random_raw(min(_BLOCK, count - filled) // 2 + _LOOKAHEAD)
        words = np.concatenate([unused, raw.astype("<u8", copy=False).view("<u4")])
        values, used = _from_words(words)
        values = values[: count - filled]
        result[filled : filled + len(values)] = values
        filled, unused = filled + len(values), words[used:]
    return result


def _fractions(words: np.ndarray) -> np.ndarray:
    return (words >> 8).astype(np.float32) / 2**24


def _from_words(words: np.ndarray) -> tuple[np.ndarray, int]:
    """The deviates that start before the lookahead, and how many words they use."""
    count = len(words) - _LOOKAHEAD
    signed_layer = (words[:count] & (2 * _LAYERS - 1)).astype(np.intp)
    magnitude = (words[:count] >> 9).view(np.int32).astype(np.float32)
    values = magnitude * _SIGNED_WIDTHS.take(signed_layer)

    # One point in 70 needs a test, which uses the words after its own, up to `last`.
    tested = np.flatnonzero(magnitude >= _SIGNED_INNER.take(signed_layer))
    layer, last = signed_layer[tested] % _LAYERS, tested + 1
    height = (_HEIGHTS[layer - 1] - _HEIGHTS[layer]) * _fractions(words[last]) + _HEIGHTS[layer]
    passed = (layer == 0) | (height < np.exp(-(values[tested].astype(float) ** 2) / 2))
    values[tested[layer == 0]], last[layer == 0] = _tail(words, tested[layer == 0])

    kept = np.ones(len(words), bool)
    is_start = _starts(tested, last)
    tested, last, passed = tested[is_start], last[is_start], passed[is_start]
    kept[tested], kept[last] = passed, False
    for index in np.flatnonzero(last > tested + 1):
        kept[tested[index] + 1 : last[index]] = False
    return values[kept[:count]], max(count, last.max(initial=0) + 1)


def _tail(words: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Deviates beyond the base layer, each from pairs of words until one passes; and the last word of each."""
    excess, last = np.zeros(len(starts), np.float32), starts.copy()
    pending = np.arange(len(starts))
    while len(pending):
        last[pending] += 2
        pairs = _fractions(words[last[pending] - np.array([[1], [0]])])
        x, y = -np.log1p(-pairs.astype(float)).astype(np.float32)
        x *= np.float32(1 / _TAIL_START)
        excess[pending] = x
        pending = pending[2 * y <= x * x]
    size = np.float32(_TAIL_START) + excess
    return np.where(words[starts] >> 17 & 1, -size, size), last


def _starts(tested: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Which of these words start a deviate, and are not used up by an earlier one's test."""
    is_start = np.ones(len(tested), bool)
    for index in np.flatnonzero(tested[1:] <= last[:-1]):
        if is_start[index]:
            is_start[index + 1 : np.searchsorted(tested, last[index], "right")] = False
    return is_start
