"""A dataset and benchmark suite for CMB delensing.

Names are imported on first use, so that the command line starts quickly.
"""

from importlib import import_module
from typing import Any

_EXPORTS = {
    "errors": ("DelensbenchError", "InputError", "MethodError", "StoreError"),
    "sky.harmonics": ("cross_spectrum", "filter_alm", "power_spectrum"),
    "sky.healpix": ("alm_to_maps", "maps_to_alm"),
    "sky.instrument": ("Instrument",),
    "sky.patches": ("alm_to_patches", "cut_patches", "stitch_patches"),
    "sky.rotations": ("ROTATIONS", "rotate_alm", "rotated_patches", "rotation_ensemble"),
    "sky.spectra": ("Cosmology", "theory_spectra"),
    "datasets.recipe": ("Recipe", "load_recipe"),
    "datasets.skies": ("simulate_sky",),
    "datasets.generation": ("generate", "materialize"),
    "datasets.lazy": ("open_dataset",),
    "learning.loaders": ("PatchLoader",),
    "datasets.summary": ("info",),
    "datasets.verification": ("verify",),
    "transfer.publishing": ("publish",),
    "transfer.downloading": ("download",),
    "transfer.export": ("export",),
    "benchmark.method": ("Observation", "patch_method"),
    "formats.maps": ("Conventions",),
    "benchmark.evaluation": ("Evaluation", "check_predictions", "evaluate"),
    "benchmark.plots": ("plot",),
    "leaderboard.entries": ("submit",),
    "leaderboard.checks": ("check_leaderboard", "rescore_entry"),
    "leaderboard.site": ("build_leaderboard",),
    "baselines.unetpp.training": ("train",),
    "workflows.run": ("run",),
    "workflows.delens": ("delens",),
    "workflows.demo": ("demo",),
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'delensbench' has no attribute {name!r}")
    return getattr(import_module(f"delensbench.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
