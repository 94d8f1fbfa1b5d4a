"""The files that Paddle has exported, out of their archive."""

import contextlib
import functools
import io
import json
import tarfile

from exchanged import ARCHIVE, recorded_calls

from oarlock.eager.serialization.files import blaming
from oarlock.jit.formats.pir.files import Pair, read_pairs


@functools.cache
def files():
    with tarfile.open(ARCHIVE) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def names():
    return [name.removesuffix(".npz") for name in files() if name.endswith(".npz")]


def unpacked(name, folder):
    """Writes the model's pair, and gives its prefix."""
    for file in Pair.at(name):
        if file in files():
            (folder / file).write_bytes(files()[file])
    return str(folder / name)


def program(name):
    return json.loads(files()[f"{name}.json"])


def operations(data):
    """Those of the program's outermost block."""
    return data["program"]["regions"][0]["blocks"][0]["ops"]


def model(name, data=None, parameters=None):
    """With `data` in the place of its program, and `parameters` in that of its `.pdiparams`."""
    pair = Pair.at(name)
    contents = json.dumps(data or program(name)).encode(), parameters or files().get(pair.parameters, b"")

    @contextlib.contextmanager
    def opening(file):
        with blaming(file):
            yield io.BytesIO(contents[pair.index(file)])

    return read_pairs({"forward": pair}, opening)


def calls(name):
    """The inputs of each call by their names, and what Paddle gave."""
    found = recorded_calls(io.BytesIO(files()[f"{name}.npz"]))
    return [({f"x{at}": x for at, x in enumerate(given)}, expected) for given, expected in found]
