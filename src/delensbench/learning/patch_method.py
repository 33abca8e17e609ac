"""A function on patches as a method."""

from collections.abc import Callable
from functools import wraps

import numpy as np

from delensbench.benchmark.method import Output
from delensbench.choices import Names
from delensbench.errors import InputError, MethodError
from delensbench.learning.channels import TARGETS, SkyChannels, fiducial_scales
from delensbench.learning.loaders import channel_names
from delensbench.sky.healpix import analyse_ring
from delensbench.sky.observation import Observation
from delensbench.sky.patch_frames import stokes_to_rings
from delensbench.sky.patches import patches_to_alm
from delensbench.sky.rotations import distinct, mean_over_rotations, with_all_patches


def patch_method(
    predict: Callable[[np.ndarray], np.ndarray],
    fields: str | None = None,
    rotations: int = 30,
    *,
    inputs: Names = None,
    targets: Names = None,
    normalize: bool | None = None,
    channels_last: bool = False,
) -> Callable[..., Output]:
    """Make a method of a function on patches: rotate, cut, predict, stitch, rotate back and average.

    Parameters
    ----------
    predict
        Takes the inputs (patch, channel, y, x) and returns the targets. It is given all 192 patches, or those that
        touch a survey's footprint.
    fields
        Some of T, E and B, all by default: short for those observed as `inputs` and those unlensed as `targets`,
        in μK.
    rotations
        How many rotations are averaged, unless a setting of that name says otherwise. Two that cut the same
        patches count once.
    inputs, targets
        Channels by name, as `PatchLoader` takes them. "kappa" or "phi" alone is a whole prediction.
    normalize
        Scale `inputs` and `targets` as `PatchLoader` does. As there, it is on by default.
    channels_last
        Patches are (patch, y, x, channel), as a Keras model takes them.

    Returns
    -------
    A function of an Observation, for `run`.
    """
    if inputs is not None and targets is None:
        raise InputError("name the targets that the function predicts")
    if inputs is None and normalize:
        raise InputError("normalize needs named inputs and targets; with fields, patches are in μK")
    taken, given = channel_names(fields, inputs, targets)
    predicted = _predicted_fields(given)
    is_scaled = inputs is not None and normalize is not False

    def checked(patches: np.ndarray) -> np.ndarray:
        axis, axes = (-1, "patch, y, x, channel") if channels_last else (1, "patch, channel, y, x")
        result = np.asarray(predict(np.moveaxis(patches, 1, axis)))
        expected = list(np.moveaxis(patches, 1, axis).shape)
        expected[axis] = len(given)
        if list(result.shape) != expected:
            raise MethodError(f"the function on patches returned shape {result.shape}, not ({axes}) = {(*expected,)}")
        return np.moveaxis(result, axis, 1)

    @wraps(predict, assigned=("__name__", "__doc__"), updated=())
    def method(observation: Observation, rotations: int = rotations) -> Output:
        angles, channels = distinct(observation.first_rotations(rotations)), SkyChannels(observation)
        input_scales, target_scales = (
            fiducial_scales(names, observation.spectra, observation.lmax)[:, None, None] if is_scaled else 1
            for names in (taken, given)
        )

        def at_rotation(index: int) -> np.ndarray:
            numbers = observation.footprint.touched_patches(angles[index])
            patches = checked(channels.patches(taken, angles[index], numbers) / input_scales) * target_scales
            return _as_alm(with_all_patches(patches, numbers), given, observation.lmax)

        return dict(zip(predicted, mean_over_rotations(((k, at_rotation(k)) for k in range(len(angles))), angles)))

    return method


def _predicted_fields(targets: list[str]) -> list[str]:
    """What `_as_alm` makes of these channels, in its order."""
    fields = [TARGETS[name].field or name for name in targets]
    stokes = {"Q", "U"} & set(fields)
    if len(stokes) == 1 or (stokes and {"E", "B"} & set(fields)) or {"kappa", "phi"} <= set(fields):
        raise InputError(
            f"a method cannot predict {', '.join(targets)}: give polarization as both Q and U or else as E and B, "
            "and one of kappa and phi"
        )
    return [field for field in fields if field not in stokes] + (["E", "B"] if stokes else [])


def _as_alm(patches: np.ndarray, targets: list[str], lmax: int) -> np.ndarray:
    """The scalar channels in their order, then the E and B of any Q and U."""
    scalars = [index for index, name in enumerate(targets) if TARGETS[name].field not in ("Q", "U")]
    alm = [patches_to_alm(patches[:, index], lmax) for index in scalars]
    if len(scalars) < len(targets):
        q, u = (patches[:, targets.index(f"unlensed_{field}")] for field in "QU")
        alm.extend(analyse_ring(stokes_to_rings(q + 1j * u), 2, lmax))
    return np.stack(alm)
