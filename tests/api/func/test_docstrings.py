"""The examples in the docstrings run."""

import doctest

import pytest

from oarlock.func import batching, derivatives, matrices


@pytest.mark.parametrize("module", [batching, derivatives, matrices])
def test_examples(module):
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed
