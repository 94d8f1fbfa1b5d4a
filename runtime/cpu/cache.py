"""Object code on disk. The cache only saves time: an entry that is missing, damaged or unwritable is a miss.

An entry is `MAGIC`, the SHA-256 of its key and code together, and the code.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

MAGIC = b"oarlock-object-1"


def directory() -> Path:
    chosen = os.environ.get("OARLOCK_CACHE_DIR")
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(chosen) if chosen else Path(home, "oarlock")


def _entry(key: str, code: bytes) -> bytes:
    return MAGIC + hashlib.sha256(key.encode() + code).digest() + code


def load(key: str) -> bytes | None:
    try:
        stored = (directory() / key).read_bytes()
    except OSError:
        return None
    code = stored[len(_entry(key, b"")) :]
    return code if stored == _entry(key, code) else None


def store(key: str, code: bytes) -> None:
    with contextlib.suppress(OSError):
        folder = directory()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        handle, draft = tempfile.mkstemp(dir=folder, prefix="draft-")
        try:
            with open(handle, "wb") as file:
                file.write(_entry(key, code))
            os.replace(draft, folder / key)
        except OSError:
            os.unlink(draft)
