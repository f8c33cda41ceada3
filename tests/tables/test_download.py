"""Finding and downloading files, against a server that each test starts on 127.0.0.1."""

import errno
import hashlib
import io
import socket
import tempfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pooch
import pytest

from polytask.core.errors import PolytaskError
from polytask.tables.datasets import _download as download
from polytask.tables.datasets._download import Download, data_home

CONTENT = b"a,b\n1,2\n"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(self.server.content) + self.server.withheld))
        self.end_headers()
        self.wfile.write(self.server.content)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("POLYTASK_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "data"


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content, server.status, server.withheld, server.requests = CONTENT, 200, 0, 0
        server.url = f"http://127.0.0.1:{server.server_port}/published"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def read(url, parse=Path.read_bytes):
    return Download(url, hashlib.sha256(CONTENT).hexdigest(), ("set/a.csv",)).read("set/a.csv", parse)


def refusal(url, home):
    """The message of a failed download, which must say what to fetch and where to put it."""
    with pytest.raises(PolytaskError) as raised:
        read(url)
    message = str(raised.value)
    assert url in message and f"save it as {home / 'set/a.csv'}" in message and "\n" not in message
    assert not list(home.glob("set/*"))
    return message


def archive_on(server):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name in ("set/a", "set/b", "set/unwanted"):
            archive.writestr(name, name)
    server.content = packed.getvalue()
    return Download(server.url, hashlib.sha256(server.content).hexdigest(), ("set/a", "set/b"), zipped=True)


def test_the_folder_defaults_to_the_users_cache(home, monkeypatch):
    assert data_home() == home
    monkeypatch.setenv("POLYTASK_DATA", "")
    assert data_home() == Path(pooch.os_cache("polytask"))


def test_a_missing_file_is_downloaded_once_with_the_usual_permissions(server, home):
    assert read(server.url) == read(server.url) == CONTENT
    assert server.requests == 1 and list(home.glob("set/*")) == [home / "set/a.csv"]
    Path("plain").touch()
    assert (home / "set/a.csv").stat().st_mode == Path("plain").stat().st_mode


def test_a_present_file_is_used_whatever_its_hash_and_nothing_is_written(server, home):
    (home / "set").mkdir(parents=True)
    (home / "set/a.csv").write_bytes(b"packed again")
    before = {path: path.stat().st_mtime_ns for path in (home, *home.rglob("*"))}
    assert read(server.url) == b"packed again" and server.requests == 0
    assert {path: path.stat().st_mtime_ns for path in (home, *home.rglob("*"))} == before


def test_an_archive_gives_only_the_files_that_are_missing(server, home):
    source = archive_on(server)
    (home / "set").mkdir(parents=True)
    (home / "set/a").write_text("mine")
    assert [source.read(file, Path.read_text) for file in ("set/b", "set/a")] == ["set/b", "mine"]
    assert server.requests == 1 and sorted(path.name for path in home.glob("set/*")) == ["a", "b"]


def test_a_failed_archive_says_what_to_unpack(server, home):
    source, server.status = archive_on(server), 503
    with pytest.raises(PolytaskError) as raised:
        source.read("set/b", Path.read_text)
    assert f"unpack a, b into {home / 'set'}" in str(raised.value)


@pytest.mark.parametrize(
    ("fault", "value", "reason"),
    [("content", b"another file", "its SHA-256 is"), ("status", 404, "404"), ("withheld", 100, "IncompleteRead")],
)
def test_a_bad_answer_leaves_no_file(server, home, fault, value, reason):
    setattr(server, fault, value)
    assert reason in refusal(server.url, home)


@pytest.mark.parametrize(("listens", "reason"), [(False, "refused"), (True, "timed out")])
def test_a_server_that_is_down_or_silent(home, monkeypatch, listens, reason):
    monkeypatch.setattr(download, "TIMEOUT", 0.2)
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        if listens:
            own.listen()
        assert reason in refusal(f"http://127.0.0.1:{own.getsockname()[1]}/published", home)


def test_a_read_only_folder_is_noticed_before_downloading(server, home, monkeypatch):
    def refuse(*_, **__):  # file modes would not stop root
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(tempfile, "mkdtemp", refuse)
    assert "Read-only file system" in refusal(server.url, home) and server.requests == 0


def test_a_file_in_place_of_the_folder(server, home):
    home.touch()
    assert "Not a directory" in refusal(server.url, home)


def test_a_damaged_file_is_named_and_kept(server, home):
    (home / "set").mkdir(parents=True)
    (home / "set/a.csv").write_text("not a number")
    with pytest.raises(PolytaskError, match="a.csv is damaged .* Delete it") as raised:
        read(server.url, lambda path: int(path.read_text()))
    assert server.url in str(raised.value) and server.requests == 0 and (home / "set/a.csv").exists()
