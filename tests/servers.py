"""Real servers on loopback, started by the tests that need them."""

import http.server
import os
import shutil
import socket
import subprocess
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from functools import partial

import pytest

_NGINX = """
daemon off; master_process off; pid {run}/nginx.pid; error_log {run}/error.log;
events {{}}
http {{
  log_format sizes '$request_uri $body_bytes_sent';
  gzip on; gzip_types *; gzip_min_length 1;
  access_log {run}/access.log sizes;
  client_body_temp_path {run}; proxy_temp_path {run}; fastcgi_temp_path {run};
  uwsgi_temp_path {run}; scgi_temp_path {run};
  server {{ listen 127.0.0.1:{port}; root {root}; }}
}}
"""


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [server.getsockname()[1] for server in sockets]
    for server in sockets:
        server.close()
    return ports


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError):
            if result := condition():
                return result
        time.sleep(0.01)
    raise TimeoutError


def program(name):
    return shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin") or pytest.skip(f"{name} is not installed")


@contextmanager
def running(arguments, port, **options):
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options) as process:
        try:
            wait_until(lambda: socket.create_connection(("127.0.0.1", port), 1).close() is None)
            yield
        finally:
            process.kill()


@pytest.fixture
def nginx(tmp_path):
    """Serves a folder with no listing, compressed if asked. Yields the folder, its URL and the access log."""
    executable, (port,) = program("nginx"), free_ports(1)
    root, run = tmp_path / "www", tmp_path / "nginx"
    root.mkdir()
    run.mkdir()
    (run / "nginx.conf").write_text(_NGINX.format(run=run, root=root, port=port))
    with running([executable, "-e", run / "error.log", "-c", run / "nginx.conf"], port):
        yield root, f"http://127.0.0.1:{port}", run / "access.log"


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    executable, folder = program("weed"), tmp_path_factory.mktemp("weed")
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = free_ports(len(names))
    arguments = [executable, "server", "-s3", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    arguments += ["-master.telemetry=false", "-master.peers=none", "-s3.port.iceberg=0", "-volume.max=100"]
    arguments += ["-master.volumeSizeLimitMB=64", *(f"-{name}={port}" for name, port in zip(names, ports))]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{ports[0]}")
        patch.setenv("AWS_ACCESS_KEY_ID", "test")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "test")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        with running(arguments, ports[0], cwd=folder):
            import s3fs

            filesystem = s3fs.S3FileSystem(skip_instance_cache=True)
            wait_until(lambda: filesystem.mkdir("data") is None)
            wait_until(lambda: filesystem.pipe_file("data/ready", b"1") or True)
            yield filesystem


@pytest.fixture
def s3(s3_server):
    """An unused URL on a real S3 server."""
    return f"s3://data/{uuid.uuid4().hex}"


class _Handler(http.server.SimpleHTTPRequestHandler):
    """Ignores ranges, as simple servers do, and fails or dawdles on request."""

    def do_GET(self):
        self.server.requests.append(self.path)
        self.server.encodings.add(self.headers["Accept-Encoding"])
        time.sleep(self.server.delay)
        fault = self.server.fault(self.path)
        if isinstance(fault, int):
            self.send_error(fault)
        elif isinstance(fault, dict):
            self.send_response(429)
            for name, value in fault.items():
                self.send_header(name, value)
            self.end_headers()
        elif fault in ("truncate", "flip"):
            with self.send_head() as file:
                content = file.read()
            self.wfile.write(content[:-9] if fault == "truncate" else bytes([content[0] ^ 1]) + content[1:])
        elif fault == "endless":
            self.send_response(200)
            self.end_headers()
            while True:
                self.wfile.write(bytes(1 << 16))
        elif fault != "drop":
            super().do_GET()

    def log_message(self, *_):
        pass


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, *_):
        """Clients are killed on purpose."""


@contextmanager
def faulty_server(root, delay=0.0):
    """Set `fault` to a function of the path that gives None, a status, a 429's headers, or a name in `do_GET`."""
    with _Server(("127.0.0.1", 0), partial(_Handler, directory=root)) as server:
        server.requests, server.delay, server.fault = [], delay, lambda path: None
        server.encodings = set()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def two_workers():
    import distributed

    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        yield cluster
