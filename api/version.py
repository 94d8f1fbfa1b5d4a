"""The release of Paddle whose API oarlock has. oarlock's own version is `oarlock.__version__`."""

from oarlock.runtime import gpu_libraries

__all__ = ["commit", "cuda", "cudnn", "full_version", "major", "minor", "patch", "rc"]

full_version = "3.3.1"
major, minor, patch = full_version.split(".")
rc = "0"
commit = "7688495538f4d6c1893f084dd238a402e8f68ab6"  # of that release


def cuda() -> str:
    """The version of CUDA in use. As in Paddle, it is the string "False" if there is none."""
    return gpu_libraries.cuda_version() or "False"


def cudnn() -> str:
    """The version of cuDNN in use, or "False"."""
    return "False"
