"""Paddle's arrays of tensors, which are Python lists. Capture converts this code, and follows them as it does any."""

from collections.abc import Sequence

from oarlock.eager import Tensor
from oarlock.eager.functions.structure.arguments import tensor
from oarlock.runtime.dtypes import DTypeLike, as_dtype

from .modes import in_dynamic_mode


def create_array(dtype: DTypeLike, initialized_list: Sequence[Tensor] | None = None) -> list[Tensor]:
    """A list of tensors. As in Paddle's dynamic mode, they keep their own dtypes."""
    as_dtype(dtype)
    if not isinstance(initialized_list, list | tuple | None):
        raise TypeError(
            f"create_array takes a list or a tuple of tensors, not a {type(initialized_list).__name__}"
        )
    return [tensor(item, "create_array") for item in initialized_list or ()]


def array_length(array: list[Tensor]) -> int:
    """How many tensors the array holds."""
    return len(array)


def _position(i: Tensor, name: str) -> int:
    if not in_dynamic_mode():
        raise RuntimeError(
            f"{name}: a static program has no tensor arrays; use to_static, or stack the tensors"
        )
    return int(i)


def array_read(array: list[Tensor], i: Tensor) -> Tensor:
    """The tensor at the position that the one element of `i` gives."""
    return array[_position(i, "array_read")]


def array_write(x: Tensor, i: Tensor, array: list[Tensor] | None = None) -> list[Tensor]:
    """Puts `x` at position `i`, which may be just past the end, and gives the array; by default, a new one."""
    items, at = [] if array is None else array, _position(i, "array_write")
    if at == len(items):
        items.append(tensor(x, "array_write"))
    else:
        items[at] = tensor(x, "array_write")
    return items
