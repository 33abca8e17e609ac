import time
import traceback
from email.utils import formatdate
from types import SimpleNamespace

import pytest
from servers import faulty_server
from support import TINY, digests

import delensbench
from delensbench import StoreError
from delensbench.storage import location, lock
from delensbench.storage.archive import writing
from delensbench.storage.location import locate
from delensbench.storage.manifest import Manifest, read_manifest


@pytest.fixture
def pauses(monkeypatch):
    """The pauses between requests, which are recorded and not made."""
    made = []
    monkeypatch.setattr(location, "time", SimpleNamespace(sleep=made.append))
    return made


@pytest.mark.parametrize("header", ["seconds", "date", "window"])
def test_a_rate_limit_is_waited_out(tiny, pauses, header):
    headers = {
        "seconds": {"Retry-After": "200"},
        "date": {"Retry-After": formatdate(time.time() + 200, usegmt=True)},
        "window": {"RateLimit": '"resolvers";r=0;t=200'},
    }[header]
    with faulty_server(tiny) as server:
        server.fault = lambda path: None if pauses else headers
        assert delensbench.info(server.url).identity == TINY.identity
    assert pauses == [pytest.approx(200, abs=20)]


@pytest.mark.parametrize("headers", [{"Retry-After": "86400"}, {"Retry-After": "0"}, {"Retry-After": "soon"}, {}])
def test_an_endless_rate_limit_is_given_up(tiny, pauses, headers):
    with faulty_server(tiny) as server, pytest.raises(StoreError, match="limits its rate"):
        server.fault = lambda path: headers
        delensbench.info(server.url)
    assert sum(pauses) <= 900 and len(server.requests) <= 9


def test_a_query_goes_with_every_request_and_nothing_is_compressed(tiny, tmp_path):
    with faulty_server(tiny) as server:
        server.fault = lambda path: None if path.endswith("?token=a%2Bb") else 403
        url = f"{server.url}/?token=a%2Bb"
        delensbench.download(url, tmp_path, splits="val")
        assert delensbench.open_dataset(url, "test").observed_patches[0, 0, 3, 0].std() > 1
    assert server.requests[0] == "/manifest.json?token=a%2Bb" and server.encodings == {"identity"}


@pytest.mark.parametrize("fault", [403, 404, "drop"])
def test_no_error_shows_a_password_or_token(tiny, pauses, fault):
    with faulty_server(tiny) as server, pytest.raises(StoreError) as caught:
        server.fault = lambda path: fault
        url = server.url.replace("//", "//me:hunter2@") + "?token=hunter2"
        delensbench.info(url)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value)) + repr(locate(url))


def test_urls_of_folders(tiny, tmp_path):
    folder = tmp_path / "my data" / "é"
    delensbench.publish(tiny, f"local://{folder}", "alm")
    for url in (folder.as_uri(), folder.as_uri().replace("://", "://localhost")):
        assert delensbench.info(url).location == str(folder)


def test_a_users_partial_files_are_not_ours_to_ignore_or_delete(tiny, copy, tmp_path):
    folder = tmp_path / "thesis"
    folder.mkdir()
    for root in (folder, copy / "test"):
        (root / "thesis.tar.partial").write_text("mine")
    before = digests(copy)
    (copy / f"manifest.json.{'0' * 32}.partial").write_text("ours")
    for write in (delensbench.download, delensbench.publish):
        with pytest.raises(StoreError, match="not empty"):
            write(tiny, folder)
    delensbench.materialize(copy, skies="val-000")
    assert digests(copy) == before and (folder / "thesis.tar.partial").read_text() == "mine"


@pytest.mark.parametrize("backend", ["memory", pytest.param("s3", marks=pytest.mark.slow)])
def test_a_writer_that_stalls_past_its_lease_writes_no_more(request, monkeypatch, backend):
    remote = locate(request.getfixturevalue("s3") if backend == "s3" else "memory://stalled")
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 3600)
    stalled = writing(remote, Manifest(kind="dataset", header={"writer": 1}))
    first = stalled.__enter__()
    monkeypatch.setattr(lock, "_MISSED_BEATS", 0)
    with writing(remote, Manifest(kind="dataset", header={"writer": 2})) as second:
        second.save()
        with pytest.raises(StoreError, match="lost its lock"):
            first.begin(["sky"])
        stalled.__exit__(None, None, None)
        second.confirm_lock()
    assert read_manifest(remote).header == {"writer": 2} and remote.names() == ["manifest.json"]
