"""`learned` as a method."""

from pathlib import Path

from delensbench import resources
from delensbench.baselines.learned.config import LearnedRecord
from delensbench.baselines.learned.stages import advance, weighted_sum
from delensbench.baselines.posterior import Posterior, finish
from delensbench.errors import InputError, StoreError
from delensbench.learning.config import require_same_size
from delensbench.learning.weights import load_record
from delensbench.sky.footprint import Footprint
from delensbench.sky.observation import Observation, Prediction
from delensbench.solver.model import Model

SHIPPED_WEIGHTS = resources.BASELINES / "learned" / "weights"


def learned(observation: Observation, weights: str | None = None, stages: int | None = None) -> Prediction:
    """The weights default to those of `lite`, or on a cut sky of `survey-lite`. Fewer `stages` are quicker."""
    is_cut = isinstance(observation.footprint, Footprint)
    folder = Path(str(weights)) if weights else SHIPPED_WEIGHTS / ("survey-lite" if is_cut else "lite")
    record = load_record(folder, LearnedRecord)
    require_same_size(record, observation)
    if record.is_cut != is_cut:
        raise InputError(f"the weights in {folder} are for {'a cut' if record.is_cut else 'the full'} sky")
    planned = len(record.config.solver_steps)
    stages = planned if stages is None else stages
    if not (isinstance(stages, int) and 1 <= stages <= planned):
        raise InputError(f"stages must be from 1 to {planned}, not {stages!r}")
    if stages > len(record.stages):
        raise StoreError(f"{folder} lacks stage {stages}; run `delensbench train` again to finish training")

    model = Model(observation)
    posterior = Posterior(model)
    sky = advance(posterior, None, record.config, [])
    for done in range(1, stages):
        sky = advance(posterior, sky, record.config, record.stages[:done])
    phi = weighted_sum(sky.terms, record.config, record.stages[stages - 1])
    return finish(model, phi, sky.fields)
