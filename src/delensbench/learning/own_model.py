"""`train_model`: a user's Keras model through the trainer. Keras is imported only when it is called."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from delensbench.errors import InputError
from delensbench.learning.config import TRAINING_SPLITS, Loss, TrainingConfig, TrainingRecord, trained_on
from delensbench.learning.loaders import FRESH, PatchLoader
from delensbench.learning.runs import training_run
from delensbench.learning.weights import assign, load_arrays
from delensbench.settings import validate

_NAME = "model"


class _Settings(TrainingConfig):
    """The defaults suit a model of which nothing is known."""

    loss: Loss = "mean_squared_error"
    learning_rate: float = Field(1e-3, gt=0)
    epochs: int = Field(1, ge=1)


class _Config(_Settings):
    """With what the model and its loader add. A run is resumed only if these are the same."""

    batch_size: int
    crop: int | None
    examples: dict[str, Any]
    weight_shapes: list[list[int]]


class _Record(TrainingRecord):
    config: _Config


def train_model(
    model: Any,
    training: PatchLoader,
    validation: PatchLoader,
    run_dir: str | Path,
    settings: Mapping[str, Any] | None = None,
) -> TrainingRecord:
    """Train a Keras model on all visible GPUs, or else the CPU, and leave it with its best weights.

    It saves a checkpoint every minute. Called again, it resumes; if the run is finished, it just loads the weights.

    Parameters
    ----------
    model
        From the loader's inputs (batch, y, x, channel) to its targets in the same form. If it gives a list of
        outputs, all are trained and the last is validated.
    training, validation
        Loaders of train, val or fresh skies, with the same channels.
    run_dir
        The folder for weights, checkpoints and loss.png.
    settings
        Any of loss, optimizer, learning_rate, schedule, weight_decay, epochs, minutes, xla, validation_patches and
        validation_minutes. By default it takes one epoch, or as many as `minutes` allow, of mean squared error.

    Returns
    -------
    What was trained, on what, and for how long.
    """
    settings = dict(settings or {})
    chosen = validate(_Settings, ({"epochs": 10**9} if settings.get("minutes") else {}) | settings, "the settings")
    _check_loaders(training, validation)
    from delensbench.learning import backend
    from delensbench.learning.networks import Network
    from delensbench.learning.training import Lesson, train_each, training_devices

    devices, folder = training_devices(training.batch_size), Path(run_dir).resolve()
    first_batches = [next(loader.epoch(0, 0, 1)) for loader in (training, validation)]
    functional = backend.as_functional(model, first_batches[0][0].shape[1])
    for batch in first_batches:
        _check_fit(functional, *batch)

    def build() -> Network:
        # Variables that span devices must be made inside their scope.
        placed = functional if len(devices) == 1 else backend.copy_model(functional)
        return Network(placed, _numbered(placed))

    shapes = [list(weight.shape) for weight in functional.weights]
    shared = {"batch_size": training.batch_size, "crop": training.crop, "examples": training.description}
    input_scales, target_scales = (scales.tolist() for scales in training.scales) if training.scales else ([], [])
    record = _Record(
        config=_Config(**dict(chosen), **shared, weight_shapes=shapes),
        **trained_on(training.store, training.skies),
        input_scales=input_scales,
        target_scales=target_scales,
        hardware=backend.hardware(),
    )
    with training_run(folder, record) as record:
        train_each(build, {_NAME: Lesson(lambda: (training, validation))}, devices, record, folder)
        best = folder / f"{_NAME}.npz"
        assign(_numbered(functional), load_arrays(best), best)
    return record


def _numbered(model: Any) -> dict[str, Any]:
    """By position, since Keras names layers by how many the process has made."""
    return {f"weight.{index}": weight for index, weight in enumerate(model.weights)}


def _check_loaders(training: PatchLoader, validation: PatchLoader) -> None:
    for loader in (training, validation):
        if loader.split not in (*TRAINING_SPLITS, FRESH):
            raise InputError(f"only train, val and fresh skies may be used in training, never {loader.split}")
        if len(loader.description["channels"]) < 2:
            raise InputError("a loader for training needs targets")
    if training.description["channels"] != validation.description["channels"]:
        raise InputError("the training and validation loaders must have the same inputs and targets")
    if training.split == validation.split == FRESH and training.description["seed"] == validation.description["seed"]:
        raise InputError("the two loaders would simulate the same fresh skies; give the validation loader another seed")
    if (training.scales is None) != (validation.scales is None):
        raise InputError("normalize both the training and the validation loader, or neither")


def _check_fit(model: Any, inputs: Any, targets: Any) -> None:
    """The loss would broadcast an output of the wrong shape, and train on nonsense."""
    from delensbench.learning.backend import keras

    taken, wanted = ((1, *values.shape[2:], values.shape[1]) for values in (inputs, targets))
    try:
        outputs = keras.tree.flatten(model(keras.KerasTensor(taken)))
    except ValueError as error:
        raise InputError(f"the model cannot take patches (batch, y, x, channel) of shape {taken}: {error}") from None
    for output in outputs:
        if tuple(output.shape) != wanted:
            raise InputError(f"the model gives shape {output.shape}, not the targets' (batch, y, x, channel), {wanted}")
