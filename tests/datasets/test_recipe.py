import re
from collections import Counter

import pytest
from support import TINY, variant, write_recipe

from delensbench import InputError, load_recipe
from delensbench.datasets.fingerprints import shipped_fingerprints
from delensbench.datasets.skies import describe_sky


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("nside = 64\nlmax = 128\nnsides = 3", "'nsides'; did you mean 'nside'"),
        ("nside = 100\nlmax = 128", "nside: must be a power of two"),
        ("nside = 64\nlmax = 129", "lmax: 129 is above"),
        ("nside = 64\nlmax = 128\n[instrument]\nnoise_t = -1", "instrument.noise_t"),
        ("nside = 64\nlmax = 128\n[instrument]\nnoise_p = nan", "instrument.noise_p"),
        ("nside = 64\nlmax = 128\n[cosmology]\nAs = 2.1", "cosmology.As"),
        ("nside = 65536\nlmax = 128", "nside"),
        ("nside = 64\nlmax = 128\nlmax_drawn = 100", "lmax_drawn"),
        ("nside = 64", "lmax: Field required"),
        ("nside = 64\nlmax = 1,5", "line 2"),
    ],
)
def test_a_bad_recipe_gets_a_message_naming_the_key(tmp_path, text, key):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(InputError, match=re.escape(key)):
        load_recipe(tmp_path / "bad.toml")


def test_a_recipe_saved_on_windows_reads_the_same(tmp_path):
    path = write_recipe(variant(TINY, name="Céu estrelado"), tmp_path / "r.toml")
    text = path.read_text().replace("\n", "\r\n")
    path.write_bytes(text.encode("utf-8-sig"))
    assert load_recipe(path) == variant(TINY, name="Céu estrelado")
    path.write_bytes(text.encode("cp1252"))
    with pytest.raises(InputError, match="not UTF-8"):
        load_recipe(path)


def test_only_physics_and_seed_enter_the_identity():
    same = variant(TINY, name="other", layers=["alm"], stored_rotations=9, mirrors=["elsewhere"])
    assert same.identity == TINY.identity
    changes = [{"seed": 5}, {"lmax": 100}, {"instrument": {"noise_p": 3}}, {"cosmology": {"tau": 0.06}}]
    assert len({TINY.identity, *(variant(TINY, **change).identity for change in changes)}) == 5


@pytest.mark.parametrize(
    ("name", "identity"),
    [
        ("demo", "725de66f1ca70147"),
        ("lite", "99ae6e779d3a2d2d"),
        ("paper", "babb42890fb34074"),
        ("survey-lite", "4a0daab1fb66fe4f"),
        ("survey-deep", "6ef0a58f9e65f1cf"),
    ],
)
def test_shipped_recipes_keep_their_identity_and_have_fingerprints(name, identity):
    recipe = load_recipe(name)
    assert recipe.identity == identity
    assert list(shipped_fingerprints(identity)) == recipe.all_skies()


def test_the_splits_follow_the_design():
    recipe = load_recipe("lite")
    skies = {
        split: [describe_sky(recipe, name) for name in recipe.sky_names(split)]
        for split in ("train", "val", "test", "ood")
    }
    train = [sky.cosmology for sky in skies["train"]]
    assert len({(c.As, c.r) for c in train}) == len({(c.w, c.r) for c in train}) == 30
    assert len({(c.As, c.w) for c in train}) == 9
    for c in (sky.cosmology for sky in skies["val"] + skies["test"]):
        assert 2e-9 < c.As < 2.2e-9 and 0.001 < c.r < 0.01 and -1.025 < c.w < -0.975
        assert c.As not in recipe.grid.As and c.r not in recipe.grid.r
    assert list(Counter(sky.shift for sky in skies["ood"]).values()) == [3] * 8
    ood = {sky.shift: sky for sky in skies["ood"]}
    assert (ood["no-tensors"].cosmology.r, ood["more-noise"].instrument.noise_p) == (0, 4.2)
