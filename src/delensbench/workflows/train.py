"""`train`: a baseline's weights, from a config. Keras is imported only for a network."""

from pathlib import Path
from typing import Any

from delensbench import resources
from delensbench.baselines.learned.config import LearnedConfig
from delensbench.baselines.unetpp.config import Config
from delensbench.datasets.store import Store, StorePath
from delensbench.errors import InputError
from delensbench.learning.config import TrainingRecord
from delensbench.settings import read_toml, validate

SHIPPED_CONFIGS = {
    "learned": "learned/config.toml",
    "unetpp": "unetpp/config.toml",
    "unetpp-small": "unetpp/small.toml",
    "unetpp-joint": "unetpp-joint/config.toml",
}
_ON_A_SURVEY = {"learned": "learned/survey.toml"}

ConfigChoice = Config | LearnedConfig | str | Path


def train(
    config: ConfigChoice, store: StorePath, run_dir: str | Path, settings: dict[str, Any] | None = None
) -> TrainingRecord:
    """Train a baseline. A network uses all visible GPUs, or else the CPU. Run again, it resumes.

    Parameters
    ----------
    config
        "learned", "unetpp" (the paper's), "unetpp-small" (that of the shipped weights), "unetpp-joint" or a TOML file.
    store
        A dataset with train and val skies.
    run_dir
        The folder for the weights, which `run` takes as the setting `weights`.
    settings
        Values that override the config's.

    Returns
    -------
    What was trained, on what, and for how long.
    """
    dataset, folder = Store.open(store), Path(run_dir).resolve()
    chosen = load_config(config, settings, is_survey=dataset.recipe.survey is not None)
    if isinstance(chosen, LearnedConfig):
        from delensbench.baselines.learned.training import train_learned

        return train_learned(chosen, dataset, folder)
    from delensbench.baselines.unetpp.training import train_unetpp

    return train_unetpp(chosen, dataset, folder)


def load_config(
    config: ConfigChoice, overrides: dict[str, Any] | None = None, is_survey: bool = False
) -> Config | LearnedConfig:
    """A shipped config by its name, or a TOML file. It is UNet++'s, unless it says `method = "learned"`."""
    if isinstance(config, Config | LearnedConfig):
        content, source = config.model_dump(), "the config"
    else:
        shipped = SHIPPED_CONFIGS | (_ON_A_SURVEY if is_survey else {})
        path = resources.BASELINES / shipped[str(config)] if config in shipped else Path(config)
        if not path.is_file():
            raise InputError(f"no config {str(config)!r}: give a TOML file or one of {', '.join(shipped)}")
        content, source = read_toml(path), str(config)
    if "method" in content:
        return validate(LearnedConfig, content | (overrides or {}), source)
    return validate(Config, content | (overrides or {}), source)
