"""Classic static scripts give what they gave on Paddle."""

import json

import numpy as np
import pytest
from scripts import RECORDED, SCRIPTS


@pytest.mark.parametrize("name", SCRIPTS)
def test_script_gives_what_paddle_gave(name):
    expected = json.loads(RECORDED.read_text())[name]
    for at, (actual, wanted) in enumerate(zip(SCRIPTS[name](), expected, strict=True)):
        if np.asarray(wanted).dtype.kind == "f":
            assert np.shape(actual) == np.shape(wanted)
            np.testing.assert_allclose(actual, wanted, 2e-4, 2e-5, err_msg=f"result {at}")
        else:
            assert actual == wanted
