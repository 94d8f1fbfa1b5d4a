"""Object code on disk. The cache only saves time: an entry that is missing, damaged or unwritable is a miss.

An entry is `MAGIC`, the SHA-256 of its key and code together, and the code. It lies in the folder named by the key's
first two digits. Each folder keeps to its share of the limit, so eviction never looks at the whole cache.
Beside a folder lies its tally, a file with a byte for each block in it, so it is looked through only if it may be full.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import stat
import tempfile
import time
from pathlib import Path

MAGIC = b"oarlock-object-1"
_FOLDERS, _BLOCK = 256, 4096
_DEFAULT_MEGABYTES = 512
_OURS = re.compile(r"[0-9a-f]{64}|draft-\w+")


def directory() -> Path:
    chosen = os.environ.get("OARLOCK_CACHE_DIR")
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(chosen) if chosen else Path(home, "oarlock")


def _share() -> int:
    """The bytes that one folder may hold."""
    text = os.environ.get("OARLOCK_CACHE_MEGABYTES", "").strip() or str(_DEFAULT_MEGABYTES)
    if not text.isdecimal():
        raise ValueError(f"OARLOCK_CACHE_MEGABYTES must be a whole number, not {text!r}")
    return (int(text) << 20) // _FOLDERS


def _entry(key: str, code: bytes) -> bytes:
    return MAGIC + hashlib.sha256(key.encode() + code).digest() + code


def _is_private(status: os.stat_result) -> bool:
    """The code will run in this process, so nobody else may have written it."""
    return stat.S_ISREG(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o022


def load(key: str) -> bytes | None:
    path = directory() / key[:2] / key
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            stored = file.read() if _is_private(os.fstat(file.fileno())) else b""
    except OSError:
        return None
    code = stored[len(_entry(key, b"")) :]
    if stored != _entry(key, code):
        return None
    with contextlib.suppress(OSError):
        os.utime(path, ns=(time.time_ns(),) * 2)
    return code


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK


def _evict(folder: Path, budget: int) -> int:
    """Removes the entries used longest ago, until the rest take at most `budget` bytes. Gives what they take."""
    entries, kept = [], 0
    for entry in os.scandir(folder):
        with contextlib.suppress(OSError):  # another process may be doing the same
            if _OURS.fullmatch(entry.name):
                entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    for _, size, path in sorted(entries, reverse=True):
        budget -= _on_disk(size)
        if budget < 0:
            with contextlib.suppress(OSError):
                os.unlink(path)
        else:
            kept += _on_disk(size)
    return kept


def _make_room(folder: Path, size: int, share: int) -> None:
    """Counts `size` more bytes. A full folder loses an eighth, which then lasts for many entries."""
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
    with open(os.open(folder.with_suffix(".tally"), flags, 0o600), "ab", buffering=0) as tally:
        held = os.fstat(tally.fileno()).st_size * _BLOCK
        if not held or held + size > share:
            tally.truncate(_evict(folder, share - share // (8 * _BLOCK) * _BLOCK - size) // _BLOCK)
        tally.write(bytes(size // _BLOCK))


def store(key: str, code: bytes) -> None:
    entry, folder = _entry(key, code), directory() / key[:2]
    size, share = _on_disk(len(entry)), _share()
    if size > share:
        return
    with contextlib.suppress(OSError):
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        _make_room(folder, size, share)
        handle, draft = tempfile.mkstemp(dir=folder, prefix="draft-")
        try:
            with open(handle, "wb") as file:
                file.write(entry)
            os.replace(draft, folder / key)
        except OSError:
            os.unlink(draft)
