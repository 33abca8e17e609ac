import re
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
from support import command

import delensbench

ROOT = Path(__file__).parents[2]


def test_help_imports_nothing_heavy():
    script = "import sys, delensbench.cli; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not modules & {"numpy", "dask", "xarray", "zarr", "healpy", "camb", "matplotlib", "pydantic", "keras"}


def test_naming_a_built_in_method_as_submit_does_imports_no_keras():
    script = "import sys; from delensbench.baselines.registry import *; list(map(builtin_method, BUILTINS))"
    modules = set(subprocess.check_output([sys.executable, "-c", f"{script}; print(*sys.modules)"], text=True).split())
    assert "delensbench.baselines.unetpp.inference" in modules and not modules & {"keras", "tensorflow", "jax"}


def test_every_public_name_is_documented_and_needs_no_keras():
    script = "import sys; sys.modules['keras'] = None; import pydoc, delensbench; print(pydoc.render_doc(delensbench))"
    page = subprocess.check_output([sys.executable, "-c", f"{script}; from delensbench import *"], text=True)
    page = re.sub(".\x08", "", page)
    assert all(re.search(rf"\b{name}\b", page) for name in delensbench.__all__)
    assert {"Sky", "Spectra", "train"} <= set(delensbench.__all__)


@pytest.mark.slow
def test_a_type_checker_sees_the_real_types(tmp_path):
    lines = ["import delensbench", *(f"reveal_type(delensbench.{name})" for name in delensbench.__all__)]
    lines += ["sky: delensbench.Sky = delensbench.simulate_sky('lite')", "sky.phi", "delensbench.simulate"]
    (tmp_path / "user.py").write_text("\n".join(lines))
    report = subprocess.run([sys.executable, "-m", "mypy", "user.py"], cwd=tmp_path, capture_output=True, text=True)
    assert 'is "Any"' not in report.stdout and report.stdout.count("Revealed type") == len(delensbench.__all__)
    assert report.stdout.count("has no attribute") == report.stdout.count("error:") == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("generate lit {tmp}/s", "one of demo, lite, paper"),
        ("info {tmp}", "not a delensbench dataset store"),
        ("run weiner {tiny} {tmp}/p", "identity, wiener"),
        ("run missing.py:f {tiny} {tmp}/p", "no file missing.py"),
        ("run json:nothing {tiny} {tmp}/p", "has no function 'nothing'"),
        ("run wiener {tiny} {tmp}/p --rotations 3", "no setting 'rotations'"),
        ("run qe {tiny} {tmp}/p --set estimator=TT", "joint, temperature, polarization"),
        ("run unetpp-joint {tiny} {tmp}/p", "--set weights=RUN_DIR"),
        ("evaluate {tiny} {tmp}/nowhere", "not a folder of predictions"),
        ("evaluate {tiny} {tiny}", "where a predictions store is needed"),
        ("delens {tmp}/no.fits {tmp}/out.fits --beam 5 --noise 1", "No such file"),
        ("delens {tmp}/no.fits {tmp}/out.fits --beam 5 --noise 1,5", "decimal comma"),
        ("submit {tiny} {tmp} {tmp}/card.toml", "cannot read"),
        ("download nonsense://x {tmp}/s", "cannot open"),
        ("info http://[bad", "not a valid URL"),
        ("info http://127.0.0.1:port/x", "not a valid URL"),
        ("info ~no-such-user/x", "cannot use the path"),
        ("export {tiny} ~no-such-user/x", "cannot use the path"),
        ("generate " + "x" * 300 + " {tmp}/s", "File name too long"),
        ("leaderboard build --out {tmp}/s --repository-url github.com/a/b", "starts with https://"),
        ("leaderboard build --out {tmp}/s --manual-url javascript:alert(1)", "a folder such as manual/"),
        ("leaderboard build --out {tmp}/s --repository-url https://me:pw@example.org/a", "no user, password"),
        ("evaluate {tiny} {tmp} --check --json {tmp}/scores.json", "leave one of them out"),
    ],
)
def test_a_mistake_gets_one_message(cli, tiny, tmp_path, arguments, message):
    code, output = cli(*arguments.format(tiny=tiny, tmp=tmp_path).split())
    assert code == 1 and output.count("Error: ") == 1 and message in output


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("can't start new thread")])
def test_running_out_of_memory_gets_one_message(cli, monkeypatch, error):
    monkeypatch.setattr("delensbench.info", Mock(side_effect=error))
    code, output = cli("info", "store")
    assert code == 1 and output.startswith("Error: out of memory") and output.count("\n") == 1


def test_info_and_evaluate_print_their_tables(cli, tiny, wiener):
    assert re.search(r"test +2 of 2 +2 +4 ", cli("info", tiny)[1])
    output = cli("evaluate", tiny, wiener)[1]
    assert "more-noise" in output and "true B is zero" in output and "PSNR T (dB)" in output
    sigma_r = delensbench.evaluate(tiny, wiener, "test").find("sigma_r", "B")
    value, error = re.search(r"test +2 +1.000 ± .* (\S+) ± (\S+) *\n", output).groups()
    assert float(value) == pytest.approx(sigma_r.mean, rel=0.05)
    assert float(error) == pytest.approx(sigma_r.error, rel=0.34)
    assert not re.search(r"± 0\.0*\s", output)


@pytest.mark.slow
def test_the_guides_example_reaches_the_board(tiny, tmp_path):
    guide = (ROOT / "docs/submitting.md").read_text(encoding="utf-8")
    method, card = (re.search(f"```{kind}\n(.*?)```", guide, re.DOTALL)[1] for kind in ("python", "toml"))
    assert len(method.splitlines()) < 20
    (tmp_path / "my_method.py").write_text(method, encoding="utf-8")
    (tmp_path / "card.toml").write_text(card, encoding="utf-8")
    (tmp_path / "lite.zarr").symlink_to(tiny)
    steps = re.findall(r"^delensbench ((?:run|evaluate|submit|leaderboard) .*)", guide.split("\n## ")[1], re.MULTILINE)
    assert len(steps) == 4
    for step in steps:
        finished = command(*step.split(), cwd=tmp_path)
        assert finished.returncode == 0, finished.stderr
    assert "My filter" in (tmp_path / "site/index.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_demo(cli, tmp_path):
    code, output = cli("demo", "--out", tmp_path)
    assert code == 0 and re.search(r"1 +qe +0\.[56]\d\d", output) and re.search(r"control +wiener +1\.000", output)
    assert (tmp_path / "site/index.html").exists()
    assert delensbench.verify(tmp_path / "demo.zarr") == []
