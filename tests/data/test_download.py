import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import tkgc
from tkgc import cards
from tkgc.data.download import get_data_directory

BODY = b"a\tr\tb\t2014-01-01\n" * 50
SHA256 = "sha256:" + hashlib.sha256(BODY).hexdigest()


class FileHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.request_count += 1
        if self.path == "/missing":
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(BODY)))
        self.end_headers()
        self.wfile.write(BODY[:100] if self.path == "/truncated" else BODY)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def serve(monkeypatch):
    """Make `toy` a benchmark whose one file is at a path of a loopback server."""
    server = HTTPServer(("127.0.0.1", 0), FileHandler)
    server.request_count = 0
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def register(path, digest=SHA256):
        card = {"files": {"train.txt": {"url": f"http://127.0.0.1:{server.server_port}{path}", "hash": digest}}}
        monkeypatch.setattr(cards, "list_datasets", lambda: {"toy": card})
        return server

    yield register
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("digest", [SHA256, "git-blob:" + hashlib.sha1(b"blob 850\0" + BODY).hexdigest()])
def test_downloads_once(serve, digest):
    server = serve("/complete", digest)
    assert len(tkgc.read("toy")) == len(tkgc.read("toy")) == 50
    assert server.request_count == 1


@pytest.mark.parametrize(
    ("path", "digest", "cause"),
    [
        ("/truncated", SHA256, "closed after 100 of 850 bytes"),
        ("/missing", SHA256, "404"),
        ("/complete", "sha256:00", "hash"),
    ],
)
def test_a_failure_leaves_nothing_and_lists_the_missing_files(serve, path, digest, cause):
    serve(path, digest)
    with pytest.raises(tkgc.TkgcError, match=cause) as error:
        tkgc.read("toy")
    assert str(get_data_directory() / "toy") in str(error.value)
    assert f"{path} as train.txt" in str(error.value)
    assert not list(get_data_directory().glob("toy/*"))


def test_a_changed_file_is_refused(serve):
    serve("/complete")
    tkgc.read("toy")
    (get_data_directory() / "toy/train.txt").write_bytes(BODY[:170])
    with pytest.raises(tkgc.TkgcError, match="not the published file"):
        tkgc.read("toy")
