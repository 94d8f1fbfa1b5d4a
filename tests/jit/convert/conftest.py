import linecache
import textwrap

import pytest


@pytest.fixture
def define(monkeypatch, request):
    """Runs the text as a module whose source can be found, and gives its `f`."""

    def run(text):
        text, name, namespace = textwrap.dedent(text), f"<{request.node.name}>", {}
        monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(keepends=True), name))
        exec(compile(text, name, "exec", dont_inherit=True), namespace)
        return namespace["f"]

    return run
