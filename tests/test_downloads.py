"""The case studies' downloads, from a local server."""

import hashlib
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from analysis.case_studies import sources
from seulab import SeulabError

NAME, FILE_NAME, CONTENT = "risk_ambiguity", "sub-1_task-risk_beh.tsv", b"rows"


def build_archive(content=CONTENT, file_name=FILE_NAME):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(f"repo/beh_risk_amb_Exp1/sub-1/beh/{file_name}", content)
        archive.writestr("repo/README.md", "not data")
    return buffer.getvalue()


def build_response(body, status="200 OK"):
    return f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


@pytest.fixture
def responses(tmp_path, monkeypatch):
    """A queue of raw responses, which a local server sends for the data set `NAME`."""
    queue = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(queue.pop(0))

    checksum_path = tmp_path / "SHA256SUMS"
    checksum_path.write_text(f"{hashlib.sha256(CONTENT).hexdigest()}  {NAME}/{FILE_NAME}\n")
    monkeypatch.setattr(sources, "CHECKSUM_PATH", checksum_path)
    monkeypatch.delenv("SEULAB_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}/commit.zip"
        monkeypatch.setitem(sources.SOURCES, NAME, sources.SOURCES[NAME]._replace(url=url))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield queue
        server.shutdown()


def test_download_is_repeated_only_if_a_file_has_changed(responses, tmp_path, monkeypatch):
    responses += [build_response(build_archive())] * 2
    directory = sources.fetch_dataset(NAME, tmp_path / "downloads")
    assert [path.name for path in directory.iterdir()] == [FILE_NAME]
    sources.fetch_dataset(NAME, tmp_path / "downloads")
    assert len(responses) == 1
    (directory / FILE_NAME).write_text("edited")
    sources.fetch_dataset(NAME, tmp_path / "downloads")
    assert (directory / FILE_NAME).read_bytes() == CONTENT
    monkeypatch.setenv("SEULAB_DATA", str(tmp_path / "downloads"))
    assert sources.fetch_dataset(NAME, tmp_path / "elsewhere") == directory


FAILURES = {
    "truncated": (build_response(build_archive())[:-20], "the connection was dropped"),
    "empty": (b"", "the connection was dropped"),
    "truncated chunk": (
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nff\r\nPK",
        "the connection was dropped",
    ),
    "web page": (build_response(b"<html>"), "not a complete ZIP archive"),
    "not found": (build_response(b"", "404 Not Found"), "the server answered 404 Not Found"),
    "other content": (build_response(build_archive(b"other")), f"the SHA-256 of {FILE_NAME} is"),
    "other file": (build_response(build_archive(file_name="a_beh.tsv")), f"no file {FILE_NAME}"),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_failed_download_is_described_and_saves_nothing(failure, responses, tmp_path):
    response, message = FAILURES[failure]
    responses.append(response)
    with pytest.raises(SeulabError, match=f"{message}.*SEULAB_DATA"):
        sources.fetch_dataset(NAME, tmp_path / "downloads")
    assert not (tmp_path / "downloads").exists()


@pytest.mark.parametrize("name", sources.SOURCES)
def test_checksums_are_those_of_the_analysed_files(name, real_data):
    paths = (real_data / name).glob(sources.SOURCES[name].pattern.rpartition("/")[2])
    expected = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}
    assert sources.read_checksums(name) == expected != {}
