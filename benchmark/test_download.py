"""Downloading the test split's alm over loopback, with 50 ms added to each request."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from servers import free_ports, running

from delensbench.datasets.store import Store

JOB = "`download`, six skies"
# In a process of its own, so that it does not share our interpreter's lock.
SERVER = """
import http.server, sys, time
class Slow(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_GET(self):
        time.sleep(0.05)
        super().do_GET()
    def copyfile(self, source, _):
        self.connection.sendfile(source)
http.server.ThreadingHTTPServer.request_queue_size = 64
http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Slow).serve_forever()
"""


@pytest.fixture(scope="module")
def url(path):
    (port,) = free_ports(1)
    with running([sys.executable, "-c", SERVER, str(port)], port, cwd=path):
        yield f"http://127.0.0.1:{port}"


def test_download_peer(timer, url, path, tmp_path):
    units = Store.open(path).archive.manifest.units
    files = [file for name, unit in units.items() if re.fullmatch(r"test-\d+/alm", name) for file in unit.files]

    def fetch():
        for file in files:
            subprocess.run(["curl", "-sf", "--create-dirs", "-o", Path(tmp_path, file), f"{url}/{file}"], check=True)

    timer(JOB, "peer", fetch)


def test_download(both_ways, url, tmp_path):
    both_ways(JOB, "download", url, tmp_path, splits="test")
