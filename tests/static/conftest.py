"""Fixtures for the tests of static programs."""

import pytest

import oarlock
from oarlock import static


@pytest.fixture
def executor():
    """Static mode, with fresh default programs and a fresh scope."""
    with oarlock.pir_utils.IrGuard(), static.scope_guard(static.Scope()):
        with static.program_guard(static.Program(), static.Program()):
            yield static.Executor()
