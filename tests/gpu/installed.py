"""Checks a call against the installed CuPy and cuBLAS bindings, which import without a driver."""

import functools
import importlib
import inspect
import re

import numpy as np

_UFUNC_KEYWORDS = {"out", "dtype", "casting"}


@functools.cache
def real(path):
    """The object of a dotted name, such as `cupy.ndarray.get`."""
    root = "nvmath.bindings.cublas" if path.startswith("nvmath") else "cupy"
    return functools.reduce(getattr, path[len(root) :].split(".")[1:], importlib.import_module(root))


@functools.cache
def signature(path):
    """Compiled functions give theirs in the first line of the docstring, with C types."""
    function = real(path)
    try:
        return inspect.signature(function)
    except ValueError:
        listed = re.match(r"[\w.]+\((.*?)\)( ->.*)?$", function.__doc__.splitlines()[0])[1]
    parameters = [re.sub(r"=.*", "=None", part) for part in re.sub(r"\(.*?\)", "", listed).split(",") if part]
    return inspect.signature(eval(f"lambda {', '.join(part.split()[-1] for part in parameters)}: None"))


def check_call(path, args, kwargs):
    """Raises unless the real function exists and takes these arguments."""
    function = real(path)
    if isinstance(function, real("cupy.ufunc")):
        assert len(args) == function.nin and _UFUNC_KEYWORDS.issuperset(kwargs), path
        # CuPy promotes as NumPy does, but only to the loops that it has.
        dtype = np.result_type(*[getattr(arg, "dtype", arg) for arg in args])
        letters = (
            "lqd" if dtype == np.int64 else dtype.char
        )  # two letters mean int64, which `sin` makes a float64
        starts = tuple(letter * len(args) + "-" for letter in letters)
        assert any(loop.startswith(starts) for loop in function.types), (path, dtype)
    else:
        signature(path).bind(*args, **kwargs)


def like(prefix):
    """Makes each public member of a class answer to the one of its name under `prefix`."""

    def checked(path, function, is_static):
        @functools.wraps(function)
        def call(*args, **kwargs):
            check_call(path, args[is_static:], kwargs)
            return function(*args, **kwargs)

        return call

    def decorate(cls):
        for name, member in list(vars(cls).items()):
            if not name.startswith("_"):
                real(f"{prefix}.{name}")
                if inspect.isfunction(member):
                    setattr(cls, name, checked(f"{prefix}.{name}", member, inspect.ismodule(real(prefix))))
        return cls

    return decorate
