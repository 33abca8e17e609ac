"""The tutorial, and the examples of the page on learning, run as they are written."""

import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from delensbench.leaderboard.entries import read_entry

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.slow
def test_the_tutorials_network_delenses_and_becomes_an_entry(tmp_path):
    notebook = nbformat.read(DOCS / "tutorial.ipynb", as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    (entry,) = (tmp_path / "tutorial/entries").iterdir()
    assert read_entry(entry).evaluation.mean("a_lens", "B") < 0.8
    assert re.search(r"qe.*my-network.*wiener", (tmp_path / "tutorial/table.md").read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.slow
def test_the_examples_on_learning_run(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / "learning.md").read_text(encoding="utf-8"), re.DOTALL)
    check = 'assert delensbench.evaluate("lite.zarr", "mine.zarr").mean("ssim", "T") > 0.8'
    finished = subprocess.run([sys.executable, "-c", "\n".join([*blocks, check])], cwd=tmp_path, capture_output=True)
    assert finished.returncode == 0, finished.stderr.decode()[-3000:]
