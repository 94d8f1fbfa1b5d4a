"""`save` and `load`: state dicts and other nests of tensors, in the files that Paddle writes and reads."""

from __future__ import annotations

import io
import os
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.core import placement
from oarlock.eager.core.dispatch import wrap
from oarlock.eager.core.mode import eagerly
from oarlock.eager.core.origin import warn_user
from oarlock.eager.layers import Layer
from oarlock.eager.layers.loading import NAME_TABLE
from oarlock.eager.serialization import pickles, rebuilding, tensor_files
from oarlock.eager.serialization.files import Malformed, PathLike, blaming, file_name, reading, replacing
from oarlock.eager.serialization.pickles import as_paddle_stores, is_named_array, stored_array
from oarlock.runtime.dtypes import as_dtype, bfloat16

from ..static.scope import DenseTensor
from .model_paths import is_model, load_state

MOST_DEPTH = 100
# Under pickle protocols 2 and 3, Paddle cuts a large array into slices.
_SPLIT_TABLE = "UnpackBigParamInfor@@"
_SLICE_BYTES = 2**30 - 1


class _TooDeep(Exception):
    pass


def _standard_dict(model: dict[object, object], entries: dict[object, object]) -> Mapping[object, object]:
    if isinstance(model, defaultdict) and rebuilding.default_factory(model.default_factory):
        return defaultdict(model.default_factory, entries)
    if isinstance(model, Counter):
        return Counter(entries)
    return OrderedDict(entries) if isinstance(model, OrderedDict) else entries


def _rebuilt(
    obj: object, leaf: Callable[[object], object], is_leaf: Callable[[object], bool] = lambda _: False
) -> Any:
    """`obj` in standard containers, with `leaf(item)` for the rest. What is shared stays shared."""
    done: dict[int, tuple[object, object]] = {}

    def visit(item: object, depth: int) -> object:
        if id(item) not in done:
            if depth > MOST_DEPTH:
                raise _TooDeep
            done[id(item)] = item, make(item, depth + 1)
        return done[id(item)][1]

    def make(item: object, depth: int) -> object:
        if isinstance(item, dict):
            return _standard_dict(item, {key: visit(part, depth) for key, part in item.items()})
        if isinstance(item, deque):
            return deque([visit(part, depth) for part in item], item.maxlen)
        if isinstance(item, list | tuple) and not is_leaf(item):
            parts = [visit(part, depth) for part in item]
            return parts if isinstance(item, list) else tuple(parts)
        return leaf(item)

    return visit(obj, 0)


def _options(caller: str, configs: Mapping[str, bool | None], **defaults: bool) -> list[bool]:
    for name, value in configs.items():
        if name not in defaults:
            raise ValueError(
                f"{caller}: the option {name!r} is not supported; it takes {', '.join(defaults)}"
            )
        if not isinstance(value, bool | None):
            raise TypeError(f"{caller}: {name} must be True or False, not {value!r}")
    return [
        default if configs.get(name) is None else bool(configs[name]) for name, default in defaults.items()
    ]


def _is_state_dict(obj: object) -> bool:
    def holds_tensors(item: object) -> bool:
        found: list[object] = []
        _rebuilt(item, found.append)
        return any(isinstance(leaf, Tensor | Layer) for leaf in found)

    return isinstance(obj, dict) and all(
        isinstance(item, Tensor) or (isinstance(item, dict) and not holds_tensors(item))
        for item in obj.values()
    )


def _write_pickle(obj: object, stream: BinaryIO, protocol: int, partner: str | None = None) -> str:
    """A flat state dict holds arrays and a table of their names. Elsewhere a tensor is `(name, array)`."""
    if type(protocol) is not int or not 2 <= protocol <= 4:
        raise ValueError(f"save: protocol must be 2, 3 or 4, not {protocol!r}")

    def stored(item: object) -> object:
        if isinstance(item, Layer):
            raise ValueError(
                f"save: a {type(item).__name__} is a Layer; save its state_dict(), or use jit.save"
            )
        if isinstance(item, Tensor):
            return stored_array(item) if is_flat else (item.name, stored_array(item))
        item = np.array(item) if isinstance(item, DenseTensor) else item
        return as_paddle_stores(item) if type(item) is np.ndarray else item

    try:
        is_flat = _is_state_dict(obj)
        plain = _rebuilt(obj, stored)
    except _TooDeep:
        raise ValueError(f"save: the object holds itself, or is nested more than {MOST_DEPTH} deep") from None
    if is_flat and isinstance(obj, dict):
        plain = {**plain, NAME_TABLE: {key: x.name for key, x in obj.items() if isinstance(x, Tensor)}}
    if protocol < 4 and isinstance(plain, dict):
        _cut_slices(plain)
    try:
        _rehearse_loading(plain, protocol)
        return pickles.dump(plain, stream, protocol, partner)
    except OverflowError as error:
        raise ValueError(
            f"save: protocol {protocol} cannot hold an array this large; use protocol=4"
        ) from error


def _cut_slices(state: dict[object, Any]) -> None:
    """Protocols 2 and 3 hold no array of 4 GiB. The key keeps its place, which the joined slices will take."""
    for key, item in list(state.items()):
        if type(key) is str and type(item) is np.ndarray and item.nbytes > _SLICE_BYTES:
            flat, step = item.reshape(-1), _SLICE_BYTES // item.itemsize
            slices = {f"{key}@@.{n}": flat[at : at + step] for n, at in enumerate(range(0, flat.size, step))}
            state.update({key: None, **slices})
            state.setdefault(_SPLIT_TABLE, {})[key] = {"OriginShape": item.shape, "slices": list(slices)}


def _rehearse_loading(plain: object, protocol: int) -> None:
    """Reads back all but the arrays of numbers, so that no file which `load` refuses replaces a good one."""
    skeleton = _rebuilt(plain, lambda x: None if type(x) is np.ndarray and x.dtype.kind in "biufc" else x)
    pickles.dump(skeleton, buffer := io.BytesIO(), protocol)
    buffer.seek(0)
    try:
        _, names = pickles.load(buffer, lambda array, name: None)
    except Malformed as problem:
        raise ValueError(f"save: nothing was written, since `load` would refuse it: {problem}") from None
    if names:
        warn_user(f"save: `load` runs no code, and will give placeholders for {_listed(names)}")


def _listed(names: list[str]) -> str:
    """They come from a file, and must not steer the terminal."""
    return ", ".join(ascii(name[:200])[1:-1] for name in names[:20])


def _write_safetensors(obj: object, stream: BinaryIO) -> None:
    if not isinstance(obj, Mapping):
        raise TypeError(f"save: a safetensors file holds a dict of tensors, not a {type(obj).__name__}")
    for key, item in obj.items():
        if not isinstance(key, str) or not isinstance(item, Tensor | np.ndarray):
            raise TypeError(
                f"save: a safetensors file holds only tensors under names, but {key!r} is a "
                f"{type(item).__name__}; use another suffix, such as .pdopt"
            )
    arrays = {key: x._array("save") if isinstance(x, Tensor) else x for key, x in obj.items()}
    stream.write(tensor_files.packed(arrays, {}))


def save(obj: object, path: PathLike | io.BytesIO, protocol: int = 4, **configs: bool) -> None:
    """Writes a state dict, a tensor, or lists, tuples and dicts of tensors and plain values.

    The file is a pickle that Paddle reads, or safetensors if its name ends in `.safetensors` or with
    `safetensors=True`, which Paddle reads only with that option. A failure leaves any earlier file at `path` as it was.
    """
    name = None if isinstance(path, io.BytesIO) else file_name(path, "save")
    by_name = name is not None and name.endswith(".safetensors")
    as_safetensors, is_binary = _options("save", configs, safetensors=by_name, use_binary_format=False)
    if is_binary:
        raise NotImplementedError(
            "save: use_binary_format=True, Paddle's own tensor format, is not supported"
        )
    if isinstance(path, io.BytesIO):
        _write_safetensors(obj, path) if as_safetensors else _write_pickle(obj, path, protocol)
        return
    with replacing(str(name)) as (stream,):
        _write_safetensors(obj, stream) if as_safetensors else _write_pickle(obj, stream, protocol)


def save_pair(prefix: str, parameters: object, optimizer: object, protocol: int = 4) -> None:
    """Writes `prefix.pdparams` and `prefix.pdopt`. The second names the first, so it is the first to be renamed."""
    with replacing(f"{prefix}.pdopt", f"{prefix}.pdparams") as (second, first):
        _write_pickle(optimizer, second, protocol, _write_pickle(parameters, first, protocol))


def check_pair(prefix: str, way_out: str) -> None:
    with reading(f"{prefix}.pdparams") as first, reading(f"{prefix}.pdopt") as second:
        if pickles.checksums(second)[0] not in (None, pickles.checksums(first)[1]):
            raise Malformed(
                f"it was saved with other weights than {prefix}.pdparams holds. Those were saved on their own, or "
                f"a save was interrupted and left the right ones in a file .oarlock-*.tmp. {way_out}"
            )


def _tensor(array: np.ndarray, name: object = None) -> object:
    """An array of a dtype that no tensor has stays an array."""
    try:
        as_dtype(array.dtype)
    except TypeError:
        return array
    tensor = placement.placed(wrap(array), placement.default())
    if type(name) is str and name:
        tensor.name = name
    return tensor


def _join_slices(state: dict[object, Any]) -> None:
    try:
        for key, parts in state.pop(_SPLIT_TABLE).items():
            state[key] = np.concatenate([state.pop(name) for name in parts["slices"]]).reshape(
                parts["OriginShape"]
            )
    except (AttributeError, LookupError, TypeError, ValueError):
        raise Malformed("it is damaged: the slices of a large array do not fit together") from None


def _read_pickle(stream: BinaryIO, return_numpy: bool, keep_name_table: bool) -> object:
    """As in Paddle, bare arrays become tensors unless the file marks its tensors."""

    def tensor(array: np.ndarray, name: object = None) -> object:
        if return_numpy:
            return array
        array = array.copy() if id(array) in used else array  # each tensor owns its memory
        used.add(id(array))
        return _tensor(array.view(bfloat16.numpy) if array.dtype == np.uint16 else array, name)

    used: set[int] = set()
    obj, placeholders = pickles.load(stream, tensor)
    leaves: list[object] = []
    try:
        _rebuilt(obj, leaves.append, is_named_array)
    except _TooDeep:
        raise Malformed(f"it holds itself, or is nested more than {MOST_DEPTH} deep") from None
    if placeholders:
        warn_user(f"load: no code from a file runs, so placeholders stand for {_listed(placeholders)}")
    if isinstance(obj, dict) and _SPLIT_TABLE in obj:
        _join_slices(obj)
    if isinstance(obj, dict) and isinstance(names := obj.get(NAME_TABLE), dict):
        entries = [(key, item) for key, item in obj.items() if keep_name_table or key != NAME_TABLE]
        return {key: tensor(x, names.get(key)) if type(x) is np.ndarray else x for key, x in entries}
    if any(is_named_array(x) or isinstance(x, Tensor) for x in leaves):
        return _rebuilt(obj, lambda x: tensor(x[1], x[0]) if is_named_array(x) else x, is_named_array)
    return _rebuilt(obj, lambda x: tensor(x) if type(x) is np.ndarray else x)


def _read(stream: BinaryIO, insist: bool, return_numpy: bool, keep_name_table: bool) -> object:
    start = stream.read(9)
    stream.seek(-len(start), os.SEEK_CUR)
    if not (insist or tensor_files.starts_like_one(start)):
        return _read_pickle(stream, return_numpy, keep_name_table)
    arrays, _ = tensor_files.unpacked(stream.read())
    return arrays if return_numpy else {key: _tensor(array) for key, array in arrays.items()}


@eagerly()
def load(path: PathLike | io.BytesIO, **configs: bool) -> Any:
    """Reads what `save` wrote, here or in Paddle, or a safetensors file, or the state dict of a `jit.save`.

    It runs no code from the file: any object but an array or a harmless standard one comes back as an inert
    placeholder with its data. With `return_numpy=True` tensors come back as arrays; `keep_name_table=True` keeps
    Paddle's table of parameter names.
    """
    options = _options("load", configs, safetensors=False, return_numpy=False, keep_name_table=False)
    if isinstance(path, io.BytesIO):
        with blaming("The buffer"):
            return _read(path, *options)
    name = file_name(path, "load")
    if is_model(name):
        state = load_state(name)
        return {key: x.numpy() if options[1] else x.detach() for key, x in state.items()}
    with reading(name) as stream:
        return _read(stream, *options)
