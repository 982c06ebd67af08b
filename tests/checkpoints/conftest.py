import re
import threading
import uuid
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import fsspec
import pytest


class RangeHandler(SimpleHTTPRequestHandler):
    def parse_request(self):
        if not super().parse_request():
            return False
        return self.server.query in (None, self.path.partition("?")[2]) or self.send_error(403)

    def send_head(self):
        if not Path(self.translate_path(self.path)).exists():
            return self.send_error(self.server.status_of_absent_files)
        return super().send_head()

    def do_GET(self):
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        path = Path(self.translate_path(self.path))
        if self.server.status_of_downloads:
            return self.send_error(self.server.status_of_downloads)
        if not (wanted and self.server.serves_ranges and path.is_file()):
            return super().do_GET()
        start, last = int(wanted[1]), int(wanted[2])
        with path.open("rb") as file:
            file.seek(start)
            data = file.read(last + 1 - start)
        self.server.sent.append(len(data))
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {start}-{start + len(data) - 1}/{path.stat().st_size}")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data[:-9] if self.server.hangs_up else data)

    def send_header(self, keyword, value):
        if self.server.gives_lengths or keyword != "Content-Length":
            super().send_header(keyword, value)

    def copyfile(self, source, output):
        while data := source.read(1 << 16):
            self.server.sent.append(len(data))
            try:
                output.write(data[:-9] if self.server.hangs_up else data)
            except ConnectionError:  # The client has seen enough.
                return

    def log_message(self, *arguments):
        """Keeps the tests' output quiet."""


@pytest.fixture
def server(tmp_path):
    """Serves tmp_path on loopback at `url`, and lists the size of each body in `sent`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(RangeHandler, directory=tmp_path)) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.sent, server.serves_ranges, server.status_of_absent_files = [], True, 404
        server.status_of_downloads, server.gives_lengths, server.hangs_up, server.query = None, True, False, None
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture
def memory_folder():
    url = f"memory://{uuid.uuid4().hex}"
    memory = fsspec.filesystem("memory")
    memory.mkdir(url)
    yield url
    memory.rm(url, recursive=True)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"
