"""No public name is ever taken away, and none is added by accident."""

import pytest
from public import modules, recorded, surface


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
