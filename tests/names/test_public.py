"""No public name or parameter is taken away or changed unless the changelog says so, and none is added by accident."""

import pytest
from parameters import describe, keeps
from public import (
    BREAKS,
    callables,
    documented_breaks,
    modules,
    next_names,
    next_parameters,
    parameters_at,
    recorded,
    recorded_parameters,
    surface,
)

IF_MEANT = f"if that is meant, list them under '{BREAKS}' in CHANGELOG.md, and run tests/names/public.py"


def _beyond(first, second):
    return sorted(f"{owner}.{name}" for owner in first for name in first[owner] - second.get(owner, set()))


def test_no_public_name_is_gone():
    assert _beyond(recorded(), surface()) == [], IF_MEANT


def test_every_public_name_is_recorded():
    assert _beyond(surface(), recorded()) == [], "if they are here to stay, run tests/names/public.py"


@pytest.mark.parametrize("module", modules(), ids=lambda module: module.__name__)
def test_a_module_has_what_it_lists(module):
    names = vars(module).get("__all__", [])
    assert [name for name in names if not hasattr(module, name) or names.count(name) > 1] == []


def test_no_parameter_is_gone_moved_or_changed():
    now = {path: (old, parameters_at(path)) for path, old in recorded_parameters().items()}
    assert {
        path: (old, new) for path, (old, new) in now.items() if new is None or not keeps(old, new)
    } == {}, IF_MEANT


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


CHANGES = f"""# Changelog

## 3.0

{BREAKS}

- `oarlock.old`, `nn.Old` and
  `nn.Changed`: use `nn.Kept`.
- `sparse`: it is gone.
- `without_advice`

### Added

- `nn.Other`: a layer.

## 2.0

{BREAKS}

- `earlier`: use `old`.
"""


def test_only_the_newest_releases_list_documents_a_break():
    assert documented_breaks(CHANGES) == {"old", "nn.Old", "nn.Changed", "sparse"}
    assert documented_breaks(CHANGES.replace("## 3.0", "## 4.0\n\n## 3.0")) == set()


def test_only_a_documented_name_leaves_the_record():
    old = {"oarlock": {"old", "older"}, "oarlock.nn": {"Old", "Changed", "Kept"}, "oarlock.sparse": {"add"}}
    new = {"oarlock": {"new"}, "oarlock.nn": {"Changed"}}
    expected = {"oarlock": {"new", "older"}, "oarlock.nn": {"Changed", "Kept"}}
    assert next_names(old, new, documented_breaks(CHANGES)) == expected


def test_only_documented_parameters_change_in_the_record():
    gone, changed = ["nn.Old", "nn.Old.forward", "older"], ["nn.Changed", "nn.Changed.forward", "nn.Kept"]
    old, new = dict.fromkeys(gone + changed, ["x"]), dict.fromkeys(gone) | dict.fromkeys(changed, ["y"])
    expected = {"older": ["x"], "nn.Changed": ["y"], "nn.Changed.forward": ["x"], "nn.Kept": ["x"]}
    assert next_parameters(old, new, documented_breaks(CHANGES)) == expected
