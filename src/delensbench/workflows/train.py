"""`train`, which imports Keras only when it is called."""

from pathlib import Path
from typing import Any

from delensbench.baselines.unetpp.config import Config, TrainingRecord, load_config
from delensbench.datasets.store import Store, StorePath


def train(
    config: Config | str | Path, store: StorePath, run_dir: str | Path, settings: dict[str, Any] | None = None
) -> TrainingRecord:
    """Train UNet++ on all visible GPUs, or else the CPU. Run again, it resumes.

    Parameters
    ----------
    config
        "unetpp", "unetpp-joint" or a TOML file.
    store
        A dataset with train and val skies.
    run_dir
        The folder for weights, checkpoints and loss.png.
    settings
        Values that override the config's.

    Returns
    -------
    What was trained, on what, and for how long.
    """
    chosen, dataset = load_config(config, settings), Store.open(store)
    from delensbench.baselines.unetpp.training import train_networks

    return train_networks(chosen, dataset, Path(run_dir).resolve())
