import json
import struct
from collections import Counter

import numpy as np
import pytest
import xarray as xr
from servers import faulty_server, two_workers
from support import TINY, digests, flip_byte, variant, write_recipe

import delensbench
from delensbench import InputError, StoreError
from delensbench.datasets.skies import sky_seed
from delensbench.datasets.store import Store
from delensbench.storage import location, lock

EVERYTHING = {"layers": "alm,maps,patches"}
CHUNK = "/test/lensed_alm/c/1/0/0"


@pytest.fixture(scope="module")
def published(tiny, tmp_path_factory):
    path = tmp_path_factory.mktemp("published") / "v1"
    delensbench.publish(tiny, path, homepage="https://example.org/tiny", creators="A. Tester", organization="A lab")
    return path


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(location, "_FIRST_PAUSE", 0.01)


def assert_same_everywhere(url, tiny, wiener, tmp_path):
    delensbench.download(url, tmp_path / "down", **EVERYTHING)
    assert digests(tmp_path / "down") == digests(tiny)
    local, streamed = (
        delensbench.open_dataset(path, "test").isel(rotation=[1, 5], patch=[3, 70]) for path in (tiny, url)
    )
    xr.testing.assert_equal(local, streamed)
    np.testing.assert_array_equal(xr.open_zarr(url, group="test").phi_alm, local.phi_alm)
    batches = [next(iter(delensbench.PatchLoader(path, batch_size=4, prefetch=0))) for path in (tiny, url)]
    np.testing.assert_array_equal(*batches)
    delensbench.run("wiener", url, tmp_path / "p")
    assert delensbench.evaluate(url, tmp_path / "p") == delensbench.evaluate(tiny, wiener)
    assert delensbench.verify(url) == []


def test_a_folder_and_a_simple_server_give_the_same_data(published, tiny, wiener, tmp_path):
    assert_same_everywhere(str(published), tiny, wiener, tmp_path / "folder")
    with faulty_server(published) as server:
        assert_same_everywhere(server.url, tiny, wiener, tmp_path / "http")


@pytest.mark.slow
def test_nginx_gives_the_same_data_and_one_patch_is_one_small_request(nginx, tiny, wiener, tmp_path):
    root, url, log = nginx
    delensbench.publish(tiny, root / "v1")
    delensbench.open_dataset(f"{url}/v1", "test").observed_patches[1, 1, 77, 2].load()
    assert_same_everywhere(f"{url}/v1", tiny, wiener, tmp_path)
    manifest, table, patch, following = log.read_text().splitlines()[:4]
    assert table == f"/v1/test/observed_patches/crc/1/1/0/2/0/0 {192 * 4}"
    assert manifest.split()[0] == following.split()[0] == "/v1/manifest.json"
    assert patch == f"/v1/test/observed_patches/c/1/1/0/2/0/0 {16 * 16 * 4 + 4}"


@pytest.mark.slow
def test_s3_gives_the_same_data(s3, tiny, wiener, tmp_path):
    delensbench.publish(tiny, s3)
    assert_same_everywhere(s3, tiny, wiener, tmp_path)
    with pytest.raises(StoreError, match="never changes"):
        delensbench.publish(tiny, s3)


@pytest.mark.slow
def test_a_cluster_generates_straight_into_s3(s3, s3_server, tiny, tmp_path):
    with two_workers() as cluster:
        delensbench.generate(TINY, s3, scheduler=cluster.scheduler_address)
    s3_server.get(s3 + "/", f"{tmp_path}/", recursive=True)
    assert digests(tmp_path) == digests(tiny)


@pytest.mark.slow
def test_s3_refuses_a_second_writer_and_outlives_a_dead_one(s3, monkeypatch):
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.5)
    remote = location.locate(s3)
    with lock.writer_lock(remote):
        with pytest.raises(StoreError, match="another process"):
            delensbench.generate(TINY, s3, splits="val")
        with pytest.raises(FileExistsError):  # two that start at the same moment
            remote.write(lock.LOCK_FILE, [b"second"], mode="create")
    remote.write(lock.LOCK_FILE, [b"dead"])
    delensbench.generate(TINY, s3, splits="val")
    assert delensbench.verify(s3) == []


def test_a_published_version_is_immutable(tiny, published):
    before = digests(published)
    for action in (
        lambda: delensbench.publish(tiny, published),
        lambda: delensbench.generate(TINY, published),
        lambda: delensbench.materialize(published, rotations=3),
        lambda: delensbench.download(tiny, published),
    ):
        with pytest.raises(StoreError, match="never changes"):
            action()
    assert digests(published) == before


def test_a_version_is_visible_only_when_whole(copy, published, tmp_path):
    flip_byte(copy / CHUNK[1:])
    with pytest.raises(StoreError, match="checksum"):
        delensbench.publish(copy, tmp_path / "v1")
    assert not {"manifest.json", "zarr.json"} & {path.name for path in (tmp_path / "v1").rglob("*")}
    flip_byte(copy / CHUNK[1:])
    with pytest.raises(StoreError, match="not empty"):
        delensbench.publish(copy, tmp_path / "v1", layers="alm")
    delensbench.publish(copy, tmp_path / "v1")
    assert digests(tmp_path / "v1").keys() == digests(published).keys()


def test_mlcroissant_validates_and_reads_the_metadata(published):
    import mlcroissant

    dataset = mlcroissant.Dataset(published / "croissant.json")
    assert not dataset.metadata.issues.errors
    assert dataset.metadata.url == "https://example.org/tiny"
    assert [creator.name for creator in dataset.metadata.creators] == ["A. Tester", "A lab"]
    assert [record["skies/sky"].decode() for record in dataset.records("skies")] == TINY.all_skies()
    listed = dict(line.split()[::-1] for line in (published / "SHA256SUMS").read_text().splitlines())
    assert listed.items() <= digests(published).items()


def test_croissant_invents_no_creator_or_address(tiny, tmp_path, cli):
    code, output = cli("publish", tiny, tmp_path / "v1", "--layers", "alm")
    assert code == 0 and "no url or creator" in output
    assert not {"url", "creator"} & json.loads((tmp_path / "v1/croissant.json").read_text()).keys()
    with pytest.raises(InputError, match="public"):
        delensbench.publish(tiny, tmp_path / "v2", homepage="https://me:hunter2@example.org")


def test_a_subset_is_added_to_and_repaired(published, tiny, tmp_path):
    with faulty_server(published) as server:
        delensbench.download(server.url, tmp_path, splits="test,ood", skies=1)
        assert Store.open(tmp_path).skies() == ["test-000", "ood-000"]
        assert not (tmp_path / "test/observed").exists()
        delensbench.download(server.url, tmp_path, **EVERYTHING)
        assert max(Counter(path for path in server.requests if "/c/" in path).values()) == 1
        flip_byte(tmp_path / CHUNK[1:])
        server.requests.clear()
        delensbench.download(server.url, tmp_path)
        assert server.requests == ["/manifest.json", CHUNK]
    assert digests(tmp_path) == digests(tiny)


@pytest.mark.parametrize("fault", ["drop", "truncate", "flip", 404, 500])
def test_a_lasting_fault_is_an_error_and_a_rerun_finishes(published, tiny, tmp_path, fault):
    with faulty_server(published) as server:
        server.fault = lambda path: fault if path == CHUNK else None
        with pytest.raises(StoreError, match=CHUNK):
            delensbench.download(server.url, tmp_path, **EVERYTHING)
        assert server.requests.count(CHUNK) <= 2 * location.ATTEMPTS  # aiohttp itself repeats a dropped request
        with pytest.raises(StoreError, match="unfinished"):
            delensbench.open_dataset(tmp_path, "test")
        with pytest.raises(StoreError, match=CHUNK):
            delensbench.open_dataset(server.url, "test").lensed_alm.load()
        arrived = {f"/{path}" for path in digests(tmp_path) if "/c/" in path}
        server.fault, server.requests = lambda path: None, []
        delensbench.download(server.url, tmp_path, **EVERYTHING)
        assert arrived and not arrived & set(server.requests)
    assert digests(tmp_path) == digests(tiny)


def test_a_reply_that_never_ends_does_not_fill_the_disk(published, tmp_path):
    with faulty_server(published) as server, pytest.raises(StoreError, match=f"{CHUNK}.*too long"):
        server.fault = lambda path: "endless" if path == CHUNK else None
        delensbench.download(server.url, tmp_path)
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize("fault", ["drop", "truncate", "flip", 500])
def test_a_passing_fault_is_retried(published, tmp_path, fault):
    with faulty_server(published) as server:
        server.fault = lambda path: fault if server.requests.count(path) < 3 else None
        delensbench.download(server.url, tmp_path, splits="val")
    assert delensbench.verify(tmp_path) == []


@pytest.mark.parametrize("path", ["../x", "/tmp/x", "test/../../x", "..\\x", "manifest.json", "zarr.json"])
def test_a_manifest_cannot_choose_where_files_go(copy, tmp_path, path):
    manifest = json.loads((copy / "manifest.json").read_text())
    files = manifest["units"]["val-000/alm"]["files"]
    files[path] = files["val/phi_alm/c/0/0"]
    (copy / "manifest.json").write_text(json.dumps(manifest))
    with faulty_server(copy) as server, pytest.raises(StoreError, match=r"not a valid manifest|wrong files"):
        delensbench.download(server.url, tmp_path / "inside" / "target")
    assert not (tmp_path / "inside").exists()


def test_a_recipe_uses_its_mirrors_or_else_regenerates(published, tiny, tmp_path, cli):
    mirrored = write_recipe(variant(TINY, mirrors=[str(tmp_path / "gone"), str(published)]), tmp_path / "m.toml")
    code, output = cli("download", mirrored, tmp_path / "a", "--splits", "val")
    assert code == 0 and "Downloading" in output and "delensbench materialize" in output
    code, output = cli("download", write_recipe(TINY, tmp_path / "r.toml"), tmp_path / "b", "--splits", "val")
    assert code == 0 and "lists no mirror" in output
    assert digests(tmp_path / "a/val") == digests(tmp_path / "b/val")


def test_a_sealed_release_leaks_nothing_and_can_be_scored_only_by_its_organiser(store, tmp_path):
    secret = b"3f9c2d71a8b04e6f95d1c7e2b6a8403d5e7f1a2b"
    (tmp_path / "secret").write_bytes(secret + b"\r\n")
    recipe = variant(
        TINY,
        skies={"train": 1, "val": 0, "test": 1, "ood": 1},
        grid={"As": [2.1e-9, 2.2e-9], "r": [0.005, 0.01], "w": [-1.0, -0.975]},
        shifts=[{"name": "low-ns", "ns": 0.93}],
    )
    full, release = tmp_path / "full", tmp_path / "release"
    delensbench.generate(recipe, full, secret=tmp_path / "secret")
    delensbench.publish(full, release)
    organiser = Store.open(full)
    assert organiser.identity != recipe.identity
    assert organiser.layout.skies["ood-000"].cosmology.ns not in (0.93, recipe.cosmology.ns)

    hidden = [secret, bytes.fromhex(secret.decode())]
    for sky in ("test-000", "ood-000"):
        for purpose in ("fields", "parameters"):
            seed = sky_seed(organiser.recipe, sky, purpose, secret).entropy
            hidden += [str(seed).encode(), f"{seed:x}".encode(), seed.to_bytes(32), seed.to_bytes(32, "little")]
        cosmology = organiser.layout.skies[sky].cosmology
        for value in {cosmology.As, cosmology.r, cosmology.w, cosmology.ns} - {recipe.cosmology.ns}:
            hidden += [struct.pack("<d", value), f"{value:.12e}".replace(".", "").lstrip("-")[1:10].encode()]
        hidden += [
            organiser.alm(sky, name)[..., 50:54].tobytes()[:32] for name in ("unlensed_alm", "lensed_alm", "phi_alm")
        ]
        hidden.append(organiser.spectra(sky).unlensed[0, 50:52].tobytes())
    for source, leaks in ((full, True), (release, False)):
        everything = b"".join(path.read_bytes() for path in source.rglob("*") if path.is_file())
        assert any(item in everything for item in hidden) == leaks
    # Coordinates are compressed, so they are also checked decoded.
    for dataset in (xr.open_zarr(release, group="test"), delensbench.open_dataset(release, "ood")):
        assert set(dataset.data_vars) == {"observed_alm", "observed", "observed_patches"}
        assert not {"As", "r", "w", "ns"} & set(dataset.coords)

    assert not list(release.glob("test/unlensed*"))  # nor the CRC tables of the truth

    with pytest.raises(StoreError, match="--with-truth"):
        delensbench.download(full, tmp_path / "backup", splits="train")
    assert not (tmp_path / "backup").exists()
    delensbench.download(full, tmp_path / "backup", with_truth=True)
    Store.open(tmp_path / "backup").require_truth(["test-000"])

    mine = tmp_path / "participant"
    delensbench.download(release, mine)
    delensbench.materialize(mine)
    delensbench.run("wiener", mine, tmp_path / "p")
    assert delensbench.check_predictions(mine, tmp_path / "p") == []
    for action in (
        lambda: delensbench.evaluate(mine, tmp_path / "p"),
        lambda: delensbench.run("oracle", mine, tmp_path / "o"),
    ):
        with pytest.raises(StoreError, match="sealed"):
            action()
    with pytest.raises(InputError, match="only its organiser"):
        delensbench.generate(organiser.recipe, tmp_path / "forged")
    entry = delensbench.submit(full, tmp_path / "p", "wiener", tmp_path / "entries")
    assert json.loads(entry.read_text())["verification"] == "sealed"
    assert not any(item in entry.read_bytes() for item in hidden)
    with pytest.raises(InputError, match="--reveal-sealed"):
        delensbench.build_leaderboard(tmp_path / "entries", tmp_path / "site")
    assert not (tmp_path / "site").exists()
    assert delensbench.build_leaderboard(tmp_path / "entries", tmp_path / "site", reveal_sealed=True)
