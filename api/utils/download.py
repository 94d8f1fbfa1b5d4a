"""Fetching a file once, into a folder that keeps it. A file appears under its name only when it is whole."""

from __future__ import annotations

import os
import tarfile
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit

import pooch

__all__ = ["get_path_from_url", "get_weights_path_from_url", "is_url"]

# Paddle's folder, so that the two share their files.
WEIGHTS_HOME = os.path.expanduser("~/.cache/paddle/hapi/weights")


def is_url(path: str) -> bool:
    """Whether `path` is an HTTP or HTTPS address."""
    return path.startswith(("http://", "https://"))


def get_weights_path_from_url(url: str, md5sum: str | None = None) -> str:
    """The path of the file at `url`, in `WEIGHTS_HOME`."""
    return get_path_from_url(url, WEIGHTS_HOME, md5sum)


def get_path_from_url(
    url: str,
    root_dir: str | os.PathLike[str],
    md5sum: str | None = None,
    check_exist: bool = True,
    decompress: bool = True,
    method: str = "get",
) -> str:
    """The path of the file at `url`, in `root_dir`, or with `decompress` that of an archive's contents.

    With `check_exist`, a file that is there already is used, unless its hash is not `md5sum`. A download with
    another hash raises ValueError, and a failed one OSError. Either leaves the folder as it was.
    """
    name = urlsplit(url).path.rpartition("/")[2]
    if not is_url(url) or name in ("", ".", ".."):
        raise ValueError(f"{url!r} is not the HTTP or HTTPS address of a file")
    if method != "get":
        raise ValueError(f"method must be 'get', not {method!r}")
    path = Path(root_dir, name)
    if not (
        check_exist and path.is_file() and (not md5sum or pooch.file_hash(path, "md5") == md5sum.lower())
    ):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as staging:
            known_hash = f"md5:{md5sum}" if md5sum else None
            downloader = pooch.HTTPDownloader(chunk_size=1 << 20)
            os.replace(pooch.retrieve(url, known_hash, name, staging, downloader=downloader), path)
    is_archive = decompress and (tarfile.is_tarfile(path) or zipfile.is_zipfile(path))
    return str(_unpack(path) if is_archive else path)


def _extract(archive: Path, folder: Path) -> None:
    """Only files and folders come out, and none of them outside `folder`."""
    if not tarfile.is_tarfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            zipped.extractall(folder)
        return
    with tarfile.open(archive) as tar:
        try:
            tar.extractall(
                folder, [member for member in tar if member.isfile() or member.isdir()], filter="data"
            )
        except tarfile.FilterError as error:
            raise ValueError(f"{archive} is not safe to unpack: {error}") from None


def _unpack(archive: Path) -> Path:
    """Gives the archive's one file or folder, or else a folder named after it that holds them all.

    Files are renamed into place, so processes that unpack together never see a part of one.
    """
    with tempfile.TemporaryDirectory(dir=archive.parent) as name:
        staging = Path(name)
        _extract(archive, staging)
        tops = list(staging.iterdir())
        home = archive.parent if len(tops) == 1 else archive.parent / archive.stem
        home.mkdir(exist_ok=True)
        for source in sorted(staging.rglob("*")):
            target = home / source.relative_to(staging)
            if source.is_dir():
                target.mkdir(exist_ok=True)
            else:
                os.replace(source, target)
        return home / tops[0].name if len(tops) == 1 else home


def _get_unique_endpoints(trainer_endpoints: Iterable[str]) -> set[str]:
    """The first `host:port` of each host. PaddleDetection chooses by it which ranks download."""
    return set({end.partition(":")[0]: end for end in sorted(trainer_endpoints, reverse=True)}.values())
