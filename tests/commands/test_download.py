import hashlib
import http.server
import io
import threading
import zipfile

import pytest

import gainjax
from gainjax import UserError
from gainjax.commands import download

FILES = {"train.csv": b"label,a\n1,x\n", "test.csv": b"label,a\n0,y\n"}


def zipped(files):
    with io.BytesIO() as buffer:
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return buffer.getvalue()


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    checksums = {name: hashlib.md5(content).hexdigest() for name, content in FILES.items()}
    monkeypatch.setitem(download.DATASETS, "frappe", download.Dataset("Frappe_x1", checksums))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "RETRY_DELAYS_SECONDS", (0, 0))

    def fetch(body, status=200, missing_bytes=0, max_response_bytes=None):
        """With `max_response_bytes`, the server supports ranges and closes each connection after so many bytes."""

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                offset = int(self.headers.get("Range", "bytes=0-")[6:-1]) if max_response_bytes else 0
                is_found = self.path == "/Frappe_x1/resolve/main/Frappe_x1.zip"
                self.send_response((206 if offset else status) if is_found else 404)
                self.send_header("Content-Length", len(body) - offset + missing_bytes)
                self.end_headers()
                self.wfile.write(body[offset:][:max_response_bytes])

        with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
            try:
                return gainjax.download("frappe", tmp_path / "data", f"http://127.0.0.1:{server.server_port}")
            finally:
                server.shutdown()

    return fetch


def files_in(folder):
    return {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


def test_only_the_splits_are_unpacked_and_they_are_fetched_once(fetch, tmp_path):
    fetch(zipped({"../../train.csv": FILES["train.csv"], "x/test.csv": FILES["test.csv"], "../other": b"?"}))
    assert files_in(tmp_path) == {f"data/Frappe_x1/{name}": content for name, content in FILES.items()}
    assert fetch(b"", 500)["files"] == list(FILES)
    (tmp_path / "data/Frappe_x1/test.csv").write_text("mine")
    with pytest.raises(UserError, match="move that folder"):
        fetch(zipped(FILES))


def test_download_resumes_after_dropped_connections(fetch, tmp_path):
    fetch(zipped(FILES), max_response_bytes=30)
    assert files_in(tmp_path / "data/Frappe_x1") == FILES


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((b"", 404), "404"),
        ((zipped(FILES), 200, 10), "10 bytes before the end"),
        ((b"", 503), "503"),
        ((zipped(FILES), 200, 10**12), "over the limit"),
        ((b"<html>",), "not a sound zip"),
        ((zipped({"train.csv": FILES["train.csv"]}),), "no test.csv"),
        ((zipped(FILES | {"test.csv": b"other"}),), "checksum"),
    ],
    ids=range(7),
)
def test_a_failed_download_leaves_nothing(fetch, tmp_path, answer, message):
    with pytest.raises(UserError, match=message):
        fetch(*answer)
    assert not files_in(tmp_path)
