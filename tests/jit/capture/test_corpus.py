"""Small programs of the kinds that graph-capture compilers get wrong, held to eager mode bit for bit."""

import importlib.util
import sys
from pathlib import Path

import pytest
from corpus.names import Case
from trial import compare

NATIVE_KINDS = ("basic", "branch", "loop", "list", "grad", "higher")


def cases_in(path):
    """From a fresh copy of the module, since cases change their globals."""
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return {value.name: value for value in vars(module).values() if isinstance(value, Case)}


FILES = sorted((Path(__file__).parent / "corpus").glob("cases_*.py"))
CASES = {name: (path, case) for path in FILES for name, case in cases_in(path).items()}


def test_the_corpus_is_whole():
    assert len(CASES) >= 84


@pytest.mark.parametrize("backend", ["native", "reference"])
@pytest.mark.parametrize("name", CASES)
def test_case_matches_eager(name, backend):
    path, case = CASES[name]
    for stats in compare(lambda t: cases_in(path)[name].body(t), backend, case.max_captures):
        if backend == "reference":
            assert stats.native_calls == 0
        elif case.kind in NATIVE_KINDS:
            assert stats.native_calls >= 1 and stats.host_ops == 0
