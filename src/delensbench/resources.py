"""Where the shipped recipes, fingerprints, method cards and weights are."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
# A wheel carries them inside the package; an editable install reads the checkout.
_ROOT = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parents[1]

DATASETS = _ROOT / "datasets"
BASELINES = _ROOT / "baselines"
