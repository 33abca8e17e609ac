"""The built-in methods by name."""

from importlib import import_module
from typing import NamedTuple

from delensbench import resources
from delensbench.benchmark.method import Method, Role


class _Builtin(NamedTuple):
    module: str
    function: str
    role: Role = "method"
    bytes_per_mode: float | None = None  # peak memory over lmax², on a full sky
    on_rings: float = 0  # see `Method`


BUILTINS = {
    "identity": _Builtin("controls", "identity", "control", 80),
    "wiener": _Builtin("controls", "wiener", "control", 80),
    "prior-draw": _Builtin("controls", "prior_draw", "control", 80),
    "qe": _Builtin("qe", "qe", "method", 500, 0.4),
    "iterative": _Builtin("iterative", "iterative", "method", 700, 0.55),
    "learned": _Builtin("learned.inference", "learned", "method", 700, 0.55),
    "delensalot-qe": _Builtin("delensalot", "delensalot_qe", "method", 1300),
    "delensalot-map": _Builtin("delensalot", "delensalot_map", "method", 1300),
    "unetpp": _Builtin("unetpp.inference", "unetpp"),
    "unetpp-joint": _Builtin("unetpp.inference", "unetpp_joint"),
    "oracle": _Builtin("qe", "oracle", "oracle", 500, 0.4),
}


def builtin_method(name: str) -> Method:
    builtin = BUILTINS[name]
    function = getattr(import_module(f"delensbench.baselines.{builtin.module}"), builtin.function)
    shipped_weights = resources.BASELINES / name / "weights"
    return Method(
        function,
        name,
        role=builtin.role,
        is_self_contained=not name.startswith("delensalot"),
        bytes_per_mode=builtin.bytes_per_mode,
        on_rings=builtin.on_rings,
        files=(shipped_weights,) if shipped_weights.exists() else (),
    )
