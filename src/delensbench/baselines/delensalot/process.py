"""delensalot in a subprocess with a folder of its own.

Its cache ignores the maps, it changes the environment and root logging, and it can fail with exit code 0.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from delensbench.errors import InputError, MethodError
from delensbench.sky.threads import thread_count

TIME_LIMIT = 7200.0  # seconds a sky or a simulation
UNLENSED_MARGIN = 256  # how far its unlensed E reaches beyond the data's band limit
DRIVER, MASKED_DRIVER = (Path(__file__).with_name(name) for name in ("driver.py", "masked_driver.py"))
_INSTALL = (
    "delensalot is not on PyPI: install it and plancklens as github.com/NextGenCMB/delensalot describes. If they "
    "are in another environment, name its interpreter with --set python=PATH"
)
# Like the drivers, a probe must not find a checkout that merely lies in the current folder.
_PROBE = "import sys; sys.path = [entry for entry in sys.path if entry]; from importlib.util import find_spec; "
_SOLVER_STEP = re.compile(rb"\[[\d:]+\] \([1-9]\d*, ")  # its solver prints the time, the step and the residual


def require_delensalot(python: str | None = None) -> None:
    """Raise an InputError unless that interpreter, by default this one, has delensalot and plancklens."""
    probe = _PROBE + "sys.exit(not (find_spec('delensalot') and find_spec('plancklens')))"
    interpreter = python or sys.executable
    try:
        missing = subprocess.run([interpreter, "-c", probe]).returncode
    except OSError as error:
        raise InputError(f"cannot run {interpreter}: {error.strerror}") from None
    if missing:
        raise InputError(f"{interpreter} cannot find delensalot and plancklens. {_INSTALL}")


@dataclass(frozen=True)
class Peer:
    """An interpreter that has delensalot, and the seconds that each job may take."""

    python: str
    time_limit: float

    def source_digest(self) -> str:
        """Of the drivers and of the libraries that they call. Those are checkouts, whose versions say little."""
        probe = _PROBE + (
            "import ducc0, json; names = 'delensalot', 'plancklens', 'lenspyx'; "
            "print(json.dumps([ducc0.__version__, *(find_spec(n).submodule_search_locations[0] for n in names)]))"
        )
        found = subprocess.run([self.python, "-c", probe], capture_output=True, text=True)
        if found.returncode:
            raise InputError(f"{self.python} cannot find lenspyx and ducc0, which delensalot needs")
        version, *packages = json.loads(found.stdout.splitlines()[-1])
        files = [DRIVER, MASKED_DRIVER]
        for package in packages:
            files += sorted(Path(package).rglob("*.py"))
        digest = hashlib.sha256(version.encode())
        for path in files:
            digest.update(hashlib.sha256(path.read_bytes()).digest())
        return digest.hexdigest()

    def run(self, driver: Path, write_job: Callable[[Path], None], what: str = "this sky") -> dict[str, np.ndarray]:
        """The arrays that a driver makes of the job that `write_job` puts in a folder. Errors name it as `what`."""
        with tempfile.TemporaryDirectory(prefix="delensbench-") as name:
            folder = Path(name)
            write_job(folder)
            settings = {"SCRATCH": name, "OMP_NUM_THREADS": str(thread_count()), "PYTHONUNBUFFERED": "1"}
            try:
                finished = subprocess.run(
                    [self.python, str(driver), name],
                    env=os.environ | settings,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    timeout=self.time_limit,
                )
            except subprocess.TimeoutExpired as error:
                steps = len(_SOLVER_STEP.findall(error.stdout or b""))
                iterations = len(list(folder.rglob("rlm_sn_*.npy")))  # it saves each iteration's change of φ
                raise MethodError(
                    f"delensalot did not finish in {self.time_limit:g} s: it had done {steps} solver steps and "
                    f"{iterations} iterations of {what}; raise --set time_limit=…"
                ) from None
            if finished.returncode or not (folder / "result.npz").exists():
                last_lines = "\n".join(finished.stdout.decode(errors="replace").splitlines()[-8:])
                raise MethodError(f"delensalot gave no result (exit code {finished.returncode}):\n{last_lines}")
            with np.load(folder / "result.npz") as file:
                result = dict(file)
        if not all(np.isfinite(values).all() for values in result.values()):
            raise MethodError("delensalot returned values that are not finite")
        return result
