"""No public name or parameter is ever taken away or changed, and none is added by accident."""

import pytest
from parameters import describe, keeps
from public import callables, modules, recorded, recorded_parameters, resolve, surface


def _beyond(first, second):
    return sorted(f"{owner}.{name}" for owner in first for name in first[owner] - second.get(owner, set()))


def test_no_public_name_is_gone():
    assert _beyond(recorded(), surface()) == []


def test_every_public_name_is_recorded():
    assert _beyond(surface(), recorded()) == [], "if they are here to stay, run tests/names/public.py"


@pytest.mark.parametrize("module", modules(), ids=lambda module: module.__name__)
def test_a_module_has_what_it_lists(module):
    names = vars(module).get("__all__", [])
    assert [name for name in names if not hasattr(module, name) or names.count(name) > 1] == []


def test_no_parameter_is_gone_moved_or_changed():
    now = {path: (old, describe(resolve(path))) for path, old in recorded_parameters().items()}
    assert {path: pair for path, pair in now.items() if not keeps(*pair)} == {}


def test_every_parameter_is_recorded():
    old = recorded_parameters()
    new = [path for path, item in callables().items() if describe(item) != old.get(path)]
    assert new == [], "if they are here to stay, run tests/names/public.py"


@pytest.mark.parametrize(
    ("old", "new", "is_kept"),
    [
        ("x axis=0", "x axis=0 keep=False * out=None", True),
        ("x axis * out", "x axis=0 out=None", True),
        ("x axis=0", "x", False),
        ("x axis=0", "x axis=1", False),
        ("x axis=0", "x axis", False),
        ("x axis=0", "x dim=0", False),
        ("x axis=0", "x * axis=0", False),
        ("x axis=0 keep=False", "x keep=False axis=0", False),
        ("x", "x * axis", False),
        ("x * out=None", "x", False),
        ("x **options", "x *options", False),
        ("x *rest", "x axis=0 *rest", False),
    ],
)
def test_what_counts_as_a_change(old, new, is_kept):
    assert keeps(old.split(), new.split()) == is_kept
