"""The table from Paddle's ops to our public functions, by which an exported program is read.

An entry takes the op's operands by position, and its attributes under their names in the file. Where a public
function already does that, it is the entry. `jit/formats/pir/translating.py` has the rest of the contract.
"""

from . import (
    arithmetic,
    creation,
    detection,
    graphs,
    images,
    indexing,
    lists,
    matrices,
    networks,
    recurrent,
    shapes,
)

TABLE = {
    name: function
    for family in (
        arithmetic,
        creation,
        detection,
        graphs,
        images,
        indexing,
        lists,
        matrices,
        networks,
        recurrent,
        shapes,
    )
    for name, function in family.TABLE.items()
}
