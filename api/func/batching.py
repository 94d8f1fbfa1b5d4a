"""`vmap`."""

from __future__ import annotations

from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.core import trees
from oarlock.jit.func import definitions, steps
from oarlock.jit.func.definitions import Flat, Results, Tensors

from .calls import Args, Function, Kwargs, checked_chunk, transformed
from .nests import dict_like, flattened, rebuilt


def vmap(
    func: Function,
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Function:
    """Vectorises `func` over a batch. Each example gets the bits that it would get alone.

    Each example takes its own path through `if`, `while`, `break` and `return`. Keyword arguments are shared by all.

    Args:
        func: A function or a Layer, written for one example. It must not modify its arguments or any outside state.
        in_dims: The batch axis of each positional argument, or None for one that the examples share. It may be nested
            like the arguments.
        out_dims: Where the batch axis goes in each result.
        randomness: If `func` draws random numbers, whether the examples get the `"same"` or `"different"` ones.
            With `"error"`, a draw raises.
        chunk_size: The most examples that run at once, which bounds the memory.

    Returns:
        A function like `func`, with a batch axis in its arguments and results.

    Raises:
        ValueError: On a call, if the batch sizes differ, or the examples' results differ in shape.
        RuntimeError: On a call, if `func` modifies outside state.

    Example:
        >>> import oarlock as paddle
        >>> def halvings(x):
        ...     count = x * 0
        ...     while x > 1:
        ...         x, count = x / 2, count + 1
        ...     return count
        >>> paddle.func.vmap(halvings)(paddle.to_tensor([1.0, 8.0, 100.0])).tolist()
        [0.0, 3.0, 7.0]
    """
    checked_randomness(randomness)
    chunk = checked_chunk("vmap", chunk_size)

    def run(args: Args, kwargs: Kwargs) -> Any:
        batches: list[Tensor] = []

        def take(dim: int | None, x: object) -> int | None:
            if dim is None:
                return None
            batches.append(_examples_first(x, dim))
            return len(batches) - 1

        places = _for_each(in_dims, args, take, "in_dims")
        if not batches:
            raise ValueError(
                "vmap: no positional argument has examples: in_dims must give at least one an axis"
            )
        for x in batches:
            if x.shape[0] != batches[0].shape[0]:
                raise ValueError(
                    f"vmap: the arguments differ in their batch size: {batches[0].shape[0]} and {x.shape[0]}"
                )

        def flat(*rows: Tensor) -> Results:
            outputs, form = flattened(
                func(*_with_rows(places, args, rows), **kwargs), "vmap: the function's result"
            )
            return outputs, (), form

        outputs, _, form = mapped(flat, tuple(batches), randomness, chunk)
        result = rebuilt(form, outputs)
        if isinstance(result, Tensor) and isinstance(out_dims, tuple) and len(out_dims) == 1:
            return _placed(out_dims[0], result)
        return _for_each(out_dims, result, _placed, "out_dims")

    return transformed("vmap", func, run)


def checked_randomness(randomness: str) -> None:
    if randomness not in ("error", "same", "different"):
        raise ValueError(f"randomness must be 'error', 'same' or 'different', not {randomness!r}")


def mapped(function: Flat, batches: Tensors, randomness: str, chunk: int | None) -> Results:
    """Each example draws from a key of its own, or from one that they share."""
    if randomness == "different":
        keyed = lambda key, *rows: steps.drawing_from(key, lambda: function(*rows))
        return definitions.examples(keyed, (steps.new_keys((batches[0].shape[0],)), *batches), chunk)
    key = steps.new_keys(()) if randomness == "same" else None
    return definitions.examples(
        lambda *rows: steps.drawing_from(key, lambda: function(*rows)), batches, chunk
    )


def _for_each(dims: Any, nest: Any, use: Function, name: str) -> Any:
    """`use(dim, leaf)` for each leaf. An entry of `dims` serves all that lies below its place in `nest`."""
    if dims is None and name == "in_dims":
        return None
    if dims is None or isinstance(dims, int):
        if not isinstance(nest, trees.CONTAINERS):
            return None if nest is None else use(dims, nest)
        dims = {key: dims for key in nest} if isinstance(nest, dict) else [dims for _ in nest]
    if (
        isinstance(dims, dict)
        and isinstance(nest, dict)
        and len(dims) == len(nest)
        and all([k in dims for k in nest])
    ):
        return dict_like(type(nest), nest, [_for_each(dims[key], nest[key], use, name) for key in nest])
    if isinstance(dims, list | tuple) and isinstance(nest, list | tuple) and len(dims) == len(nest):
        return trees.sequence_like(nest, [_for_each(dim, part, use, name) for dim, part in zip(dims, nest)])
    size = f" of {len(nest)}" if isinstance(nest, trees.CONTAINERS) else ""
    raise ValueError(
        f"vmap: {name} has {dims!r} for a {type(nest).__name__}{size}: it must be an int, None, or nested alike"
    )


def _with_rows(places: Any, nest: Any, rows: Tensors) -> Any:
    """`nest`, with a row wherever `places` has its number. What is shared stays the very same object."""
    if places is None or isinstance(places, int):
        return nest if places is None else rows[places]
    if isinstance(places, dict):
        return dict_like(type(nest), nest, [_with_rows(places[key], nest[key], rows) for key in nest])
    return trees.sequence_like(nest, [_with_rows(place, part, rows) for place, part in zip(places, nest)])


def _examples_first(x: object, dim: int) -> Tensor:
    if not isinstance(x, Tensor):
        raise TypeError(f"vmap: a {type(x).__name__} has no examples along an axis. Give it None in in_dims.")
    if not -x.ndim <= dim < x.ndim:
        raise ValueError(f"vmap: in_dims has the axis {dim} for a tensor of the shape {x.shape}")
    return x if dim == 0 else x.moveaxis(dim, 0)


def _placed(dim: int | None, y: Tensor) -> Tensor:
    if dim is None:
        return _shared(y)
    if not -y.ndim <= dim < y.ndim:
        raise ValueError(f"vmap: out_dims has the axis {dim} for a result of the shape {y.shape}")
    return y if dim == 0 else y.moveaxis(0, dim)


def _shared(y: Tensor) -> Tensor:
    first = y[0]
    if not ((y == first) | ((y != y) & (first != first))).all():
        raise ValueError("vmap: out_dims has None for a result that differs between the examples")
    return first
