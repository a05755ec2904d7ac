import hashlib
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from stickbreak import InputError
from stickbreak.experiments import datasets

CONTENT = b"x\n1\n"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A mirror on loopback that serves one pinned file."""
    served = tmp_path / "served" / "owner" / "repo" / "abc" / "toy.csv"
    served.parent.mkdir(parents=True)
    served.write_bytes(CONTENT)
    source = datasets.Source("owner/repo", "abc", "toy.csv", hashlib.sha256(CONTENT).hexdigest())
    monkeypatch.delenv("STICKBREAK_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(datasets, "sources", lambda: {"toy/toy.csv": source})
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")) as http:
        threading.Thread(target=http.serve_forever, daemon=True).start()
        yield (
            served,
            partial(datasets.locate, mirror=f"http://127.0.0.1:{http.server_port}", cache=tmp_path / "cache"),
        )
        http.shutdown()


def test_downloads_once(server):
    served, locate = server
    assert locate("toy/toy.csv").read_bytes() == CONTENT
    served.unlink()
    assert locate("toy/toy.csv").read_bytes() == CONTENT


def test_a_file_comes_out_of_a_pinned_archive(server, monkeypatch):
    served, locate = server
    with tarfile.open(packed := served.with_name("toy.tgz"), "w:gz") as archive:
        archive.add(served, "inner/toy.csv")
    source = datasets.Source("owner/repo", "abc", "toy.tgz", hashlib.sha256(packed.read_bytes()).hexdigest())
    monkeypatch.setattr(datasets, "sources", lambda: {"toy": source})
    assert locate("toy/toy.csv.gz").read_bytes() == CONTENT
    with pytest.raises(InputError, match="other"):
        locate("toy/other.csv")


def test_a_changed_or_absent_download_is_refused(server, tmp_path):
    served, locate = server
    served.write_bytes(b"x\n2\n")
    with pytest.raises(InputError, match="SHA256"):
        locate("toy/toy.csv")
    served.unlink()
    with pytest.raises(InputError, match="404"):
        locate("toy/toy.csv")
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_a_local_folder_comes_first_and_is_the_only_way_to_unpinned_files(server, tmp_path, monkeypatch):
    served, locate = server
    with pytest.raises(InputError, match="STICKBREAK_DATA"):
        locate("abc/toy.csv")
    monkeypatch.setenv("STICKBREAK_DATA", str(served.parent.parent))
    assert locate("abc/toy.csv") == served


def test_every_pin_is_complete():
    assert all(len(source.commit) == 40 and len(source.sha256) == 64 for source in datasets.sources().values())
    assert "penguins/penguins.csv" in datasets.sources()
