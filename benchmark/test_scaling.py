"""Time and peak memory at 5 and at 50 skies. The skies are small, so that any overhead shows."""

import pytest
from support import write_recipe

import delensbench


@pytest.mark.parametrize("job", ["generate", "run", "evaluate", "download"])
@pytest.mark.parametrize("count", [5, 50], scope="module")
def test_scaling_cli(timer, cli, folder, count, job, once):
    store, predictions = folder / "store", folder / "predictions"
    arguments = {
        "generate": [folder / "recipe.toml", store],
        "run": ["wiener", store, predictions],
        "evaluate": [store, predictions],
        "download": [store, folder / "copy", "--layers", "alm,maps,patches"],
    }
    timer(f"`{job}`, {count} small skies", "cli", cli, job, *arguments[job])


@pytest.fixture(scope="module")
def folder(count, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scaling")
    grid = {"As": [2.1e-9], "r": [0.005], "w": [-1.0]}
    skies = {"train": 0, "val": 0, "test": count, "ood": 0}
    recipe = delensbench.Recipe(name="scaling", nside=256, lmax=512, lmax_drawn=768, skies=skies, grid=grid)
    write_recipe(recipe, folder / "recipe.toml")
    return folder
