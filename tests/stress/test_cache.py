"""Whatever state the disk cache is in, it changes no result."""

import hashlib
import os
from dataclasses import replace

import pytest

from oarlock.runtime import disk_cache
from oarlock.runtime.cpu import compiler
from oarlock.runtime.cpu.target import this_machine

PROGRAM = """
    @oarlock.jit.to_static(full_graph=True)
    def step(x):
        return oarlock.nn.functional.softmax(oarlock.tanh(x @ x)).sum(0)

    print(step(oarlock.arange(25.0).reshape([5, 5]).sin()).numpy().tobytes().hex())
"""
KEY = "ab" * 32


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OARLOCK_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(folder):
    return {path: (path.read_bytes(), path.stat().st_ino) for path in folder.glob("*/*")}


def test_a_shared_damaged_full_or_unwritable_cache_changes_no_result(run, start, folder):
    (expected,) = {child.communicate()[0].strip() for child in [start(PROGRAM) for _ in range(3)]}
    whole = entries(folder)
    assert whole and not any("draft" in path.name for path in whole)
    assert run(PROGRAM) == expected and entries(folder) == whole  # all were hits

    for at, (path, (code, _)) in enumerate(whole.items()):
        path.write_bytes(code[: len(code) // 2] if at % 2 else code[:-9] + bytes([code[-9] ^ 1]) + code[-8:])
    damaged = entries(folder)
    disk_full = "\n    import resource\n    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert run(disk_full + PROGRAM) == expected and entries(folder) == damaged
    assert run(PROGRAM) == expected
    assert all(path.read_bytes() == code for path, (code, _) in whole.items())
    assert run(PROGRAM, OARLOCK_CACHE_DIR=str(next(iter(whole)) / "under a file")) == expected


def test_a_read_only_cache_is_still_read(folder, monkeypatch):
    def refuse(*args, **kwargs):
        raise PermissionError

    disk_cache.store(KEY, b"code")
    for name in ("utime", "mkdir", "replace"):  # permissions would not stop root
        monkeypatch.setattr(os, name, refuse)
    disk_cache.store("cd" * 32, b"other")
    assert (disk_cache.load(KEY), disk_cache.load("cd" * 32)) == (b"code", None)


def test_the_cache_keeps_to_its_limit_and_to_the_entries_in_use(folder, monkeypatch):
    monkeypatch.setenv("OARLOCK_CACHE_MEGABYTES", "4")
    disk_cache.store(KEY, b"in use")
    (folder / "ab" / "notes.txt").write_text("not an entry")
    for number in range(1500):
        key = hashlib.sha256(bytes(number)).hexdigest()
        disk_cache.store("ab" + key[2:] if number % 50 == 0 else key, bytes(5000))
        assert disk_cache.load(KEY) == b"in use"
    disk_cache.store("cd" * 32, bytes(1 << 20))
    assert 2 << 20 < sum(path.stat().st_size for path in folder.glob("*/*")) <= 4 << 20
    assert (folder / "ab" / "notes.txt").exists()


def test_a_full_folder_is_seldom_looked_through(folder, monkeypatch):
    scans, scandir = [], os.scandir
    monkeypatch.setenv("OARLOCK_CACHE_MEGABYTES", "128")  # 128 blocks for each folder
    monkeypatch.setattr(os, "scandir", lambda path: scans.append(path) or scandir(path))
    for number in range(400):
        disk_cache.store(f"ab{number:062x}", b"code")
        if number == 200:
            (folder / "ab.tally").unlink()
    assert len(scans) <= 400 // 16 and 112 <= len(os.listdir(folder / "ab")) <= 128


def test_a_limit_that_makes_no_sense_is_named(folder, monkeypatch):
    monkeypatch.setenv("OARLOCK_CACHE_MEGABYTES", "1G")
    with pytest.raises(ValueError, match="OARLOCK_CACHE_MEGABYTES.*1G"):
        disk_cache.store(KEY, b"code")


def test_only_the_user_can_read_the_cache_and_only_their_entries_load(folder, monkeypatch):
    disk_cache.store(KEY, b"code")
    (path,) = entries(folder)
    assert [part.stat().st_mode & 0o077 for part in (folder, path.parent, path)] == [0, 0, 0]
    path.chmod(0o666)
    assert disk_cache.load(KEY) is None
    path.chmod(0o600)
    assert disk_cache.load(KEY) == b"code"
    monkeypatch.setattr(os, "geteuid", lambda: path.stat().st_uid + 1)
    assert disk_cache.load(KEY) is None


def test_an_entry_that_is_no_file_or_has_another_name_is_a_miss(folder):
    disk_cache.store(KEY, b"code")
    (path,) = entries(folder)
    path.rename(path.with_name("ab" + "0" * 62))
    os.mkfifo(path)
    assert (disk_cache.load(KEY), disk_cache.load("ab" + "0" * 62)) == (None, None)


def test_code_for_another_processor_is_not_loaded(folder, monkeypatch):
    source, built, build = "define i64 @one() {\n ret i64 1\n}", [], compiler.object_code
    monkeypatch.setattr(compiler, "object_code", lambda *args: built.append(args[2]) or build(*args))
    targets = [
        this_machine(),
        replace(this_machine(), features=""),
        replace(this_machine(), cpu=""),
        this_machine(),
    ]
    for target in targets:
        monkeypatch.setattr(compiler, "this_machine", lambda: target)  # noqa: B023
        compiler.load(source, ["one"], {})
    assert built == targets[:3]
