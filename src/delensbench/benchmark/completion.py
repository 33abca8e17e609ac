"""A prediction of φ alone is valid: the reference solver supplies the fields and the template that follow from it."""

from functools import cache

from delensbench.benchmark.digest import code_digest
from delensbench.benchmark.method import Method
from delensbench.sky.observation import Observation, Prediction


def is_phi_alone(prediction: Prediction) -> bool:
    return prediction.keys() == {"phi"}


def completed(prediction: Prediction, observation: Observation) -> Prediction:
    from delensbench.solver.delensing import delens_given  # SciPy is slow to import

    return delens_given(observation, prediction["phi"]) if is_phi_alone(prediction) else prediction


@cache
def solver_digest() -> str:
    from delensbench.solver.delensing import delens_given

    return code_digest(Method(delens_given, "solver"))
