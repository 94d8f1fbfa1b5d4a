"""Downloads, from a server on the loopback interface."""

import hashlib
import io
import tarfile
import zipfile
from pathlib import Path

import pytest

from oarlock.utils import download

DATA = b"weights" * 1000
MD5 = hashlib.md5(DATA).hexdigest()


def tarred(names, link=None):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as tar:
        for name in names:
            member = tarfile.TarInfo(name)
            member.size = len(DATA)
            tar.addfile(member, io.BytesIO(DATA))
        if link:
            member = tarfile.TarInfo(link)
            member.type, member.linkname = tarfile.SYMTYPE, ".."
            tar.addfile(member)
    return buffer.getvalue()


def zipped(names):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, DATA)
    return buffer.getvalue()


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())


def test_a_file_is_fetched_once_and_again_when_it_is_damaged(site, tmp_path, monkeypatch):
    monkeypatch.setattr(download, "WEIGHTS_HOME", str(tmp_path / "weights"))
    url = site.put("net.pdparams?version=2", DATA)
    path = Path(download.get_weights_path_from_url(url, MD5))
    assert (
        download.get_weights_path_from_url(url, MD5) == download.get_weights_path_from_url(url) == str(path)
    )
    assert (path.name, path.read_bytes(), site.requests) == ("net.pdparams", DATA, 1)
    path.write_bytes(b"damaged")
    download.get_weights_path_from_url(url, MD5)
    download.get_path_from_url(url, path.parent, check_exist=False)
    assert (path.read_bytes(), site.requests) == (DATA, 3)


def test_a_failed_download_leaves_the_folder_as_it_was(site, tmp_path):
    (tmp_path / "a").write_bytes(b"older")
    with pytest.raises(ValueError, match=f"expected md5:{MD5}"):
        download.get_path_from_url(site.put("a", b"another file"), tmp_path, MD5)
    with pytest.raises(OSError, match="IncompleteRead"):
        download.get_path_from_url(site.put("b", DATA, length=2 * len(DATA)), tmp_path)
    with pytest.raises(OSError, match="404"):
        download.get_path_from_url(site.put("c", DATA) + "d", tmp_path)
    with pytest.raises(ValueError, match="address of a file"):
        download.get_path_from_url(site.put("", DATA), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["a"] and (tmp_path / "a").read_bytes() == b"older"


@pytest.mark.parametrize("pack", [tarred, zipped])
@pytest.mark.parametrize(
    "names, result, files",
    [
        (["one"], "one", ["one"]),
        (["top/a", "top/b/c"], "top", ["top/a", "top/b/c"]),
        (["a", "b/c"], "bundle", ["bundle/a", "bundle/b/c"]),
    ],
)
def test_an_archive_is_unpacked(site, tmp_path, pack, names, result, files):
    url = site.put("bundle.pack", pack(names))
    assert download.get_path_from_url(url, tmp_path, decompress=False) == str(tmp_path / "bundle.pack")
    assert files_in(tmp_path) == ["bundle.pack"]
    for _ in range(2):
        assert download.get_path_from_url(url, tmp_path) == str(tmp_path / result)
        assert files_in(tmp_path) == sorted(["bundle.pack", *files])


def test_an_archive_stays_in_its_folder(site, tmp_path):
    root = tmp_path / "deep" / "root"
    with pytest.raises(ValueError, match="not safe"):
        download.get_path_from_url(site.put("a.tgz", tarred(["fine", "../../out"])), root)
    download.get_path_from_url(site.put("b.tgz", tarred(["b"], link="up")), root)
    download.get_path_from_url(site.put("c.zip", zipped(["../../c"])), root)
    assert files_in(tmp_path) == [f"deep/root/{name}" for name in ("a.tgz", "b", "b.tgz", "c", "c.zip")]


def test_one_endpoint_of_each_host():
    assert download._get_unique_endpoints(["b:2", "a:7", "b:1"]) == {"a:7", "b:1"}
