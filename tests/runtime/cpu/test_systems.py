"""What oarlock asks of the operating system."""

import subprocess
import sys
from math import inf

import pytest

from oarlock.runtime.mpi import quota


def test_windows_is_refused_at_import():
    lacks = "os.register_at_fork, os.fork, os.geteuid, signal.pthread_sigmask, time.CLOCK_MONOTONIC"
    program = f"import os, signal, time; del {lacks}; import oarlock"
    errors = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert errors.splitlines()[-1].startswith("ImportError: oarlock does not run on Windows")


V2 = ["30 24 0:26 / {}/v2 rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"]
V1 = [
    "35 30 0:31 / {}/set rw - cgroup cgroup rw,cpuset",
    "36 30 0:32 / {}/v1 rw shared:9 - cgroup cgroup rw,cpu,cpuacct",
]
V1_IN_DOCKER = ["36 30 0:32 /docker/a1 {}/v1 ro master:9 - cgroup cgroup rw,cpu,cpuacct"]


def version_1(folder, time):
    return {f"{folder}/cpu.cfs_quota_us": time, f"{folder}/cpu.cfs_period_us": 100000}


# The lines of /proc/self/cgroup, those of /proc/self/mountinfo, the groups' files, and the cores.
QUOTAS = {
    "a container": (["0::/"], V2, {"v2/cpu.max": "200000 100000"}, 2),
    "no limit": (["0::/"], V2, {"v2/cpu.max": "max 100000"}, inf),
    "no controller": (["0::/user.slice"], V2, {}, inf),
    "an empty file": (["0::/"], V2, {"v2/cpu.max": ""}, inf),
    "a stricter ancestor": (
        ["0::/pods/a:1/main"],
        V2,
        {"v2/pods/cpu.max": "75000 50000", "v2/pods/a:1/main/cpu.max": "400000 100000"},
        1.5,
    ),
    "another group's limit": (["0::/a"], V2, {"v2/b/cpu.max": "100000 100000"}, inf),
    "version 1": (["4:cpu,cpuacct:/job", "3:cpuset:/"], V1, version_1("v1/job", 300000), 3),
    "version 1 without a limit": (["4:cpu,cpuacct:/"], V1, version_1("v1", -1), inf),
    "version 1 in a container": (["4:cpu,cpuacct:/docker/a1"], V1_IN_DOCKER, version_1("v1", 50000), 0.5),
    "outside what is mounted": (["4:cpu,cpuacct:/other"], V1_IN_DOCKER, version_1("v1", 50000), inf),
    "both versions": (["4:cpu,cpuacct:/job", "0::/job"], V2 + V1, version_1("v1/job", 200000), 2),
}


@pytest.mark.parametrize("name", QUOTAS)
def test_the_cpu_quota_is_read_from_the_control_groups(name, tmp_path, monkeypatch):
    groups, mounts, files, cores = QUOTAS[name]
    mounts = ["22 1 8:1 / / rw - ext4 /dev/sda1 rw", *(line.format(tmp_path) for line in mounts)]
    for path, text in {"cgroup": "\n".join(groups), "mountinfo": "\n".join(mounts), **files}.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(f"{text}\n")
    monkeypatch.setattr(quota, "PROCESS", tmp_path)
    assert quota.cpu_quota() == cores


def test_a_system_without_control_groups_has_no_quota(tmp_path, monkeypatch):
    monkeypatch.setattr(quota, "PROCESS", tmp_path)
    assert quota.cpu_quota() == inf
