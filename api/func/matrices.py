"""Jacobians and Hessians of functions. A block has the axes of an output, and then those of an input."""

from __future__ import annotations

from typing import Any

from oarlock.eager.functions.creation import arange
from oarlock.jit.func import definitions
from oarlock.jit.func.definitions import Results

from .batching import checked_randomness, mapped
from .calls import Argnums, Args, Call, Function, Kwargs, checked_chunk, like_result, transformed
from .derivatives import require_real


def _nested(call: Call, results: Results, blocks: Any) -> Any:
    """`blocks` has one for each output and, within that, each input."""
    count = len(call.inputs)
    rows = [call.like_arguments(blocks[at * count : (at + 1) * count]) for at in range(len(results[0]))]
    return call.with_aux(results, like_result(results, rows))


def jacrev(
    func: Function, argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Function:
    """Makes the function that computes the Jacobian of `func` by reverse mode, which suits few outputs.

    Args:
        func: A function of real tensors.
        argnums: The position of the argument to differentiate with respect to, or a tuple of several.
        has_aux: Whether `func` returns `(result, aux)`, where `aux` is passed on and not differentiated.
        chunk_size: The most rows that are computed at once, which bounds the memory.

    Returns:
        A function with the arguments of `func`. It returns the Jacobian, or with `has_aux` `(jacobian, aux)`.
        That is nested like the result, and within that like the chosen arguments. A block has the axes of an output,
        and then those of an input.

    Example:
        >>> import oarlock as paddle
        >>> paddle.func.jacrev(lambda x: x * x)(paddle.to_tensor([1.0, 2.0])).tolist()
        [[2.0, 0.0], [0.0, 4.0]]
    """
    chunk = checked_chunk("jacrev", chunk_size)

    def run(args: Args, kwargs: Kwargs) -> Any:
        call = Call("jacrev", func, args, kwargs, argnums, has_aux)
        results, blocks = definitions.jacobians(call.flat, call.inputs, chunk)
        require_real(call, results[0])
        return _nested(call, results, blocks)

    return transformed("jacrev", func, run)


def jacfwd(
    func: Function, argnums: Argnums = 0, has_aux: bool = False, *, randomness: str = "error"
) -> Function:
    """Like `jacrev`, but by forward mode, which suits few inputs. It is `vmap` over `jvp`, with this `randomness`.

    Example:
        >>> import oarlock as paddle
        >>> powers = lambda x: paddle.stack([x, x**2, x**3])
        >>> paddle.func.jacfwd(powers)(paddle.to_tensor(2.0)).tolist()
        [1.0, 4.0, 12.0]
    """
    checked_randomness(randomness)

    def run(args: Args, kwargs: Kwargs) -> Any:
        call = Call("jacfwd", func, args, kwargs, argnums, has_aux)
        require_real(call)
        starts = [0]
        for x in call.inputs:
            starts.append(starts[-1] + x.size)

        def column(number: Any) -> Results:
            units = [
                (arange(x.size) + start == number).astype(x.dtype).reshape(x.shape)
                for x, start in zip(call.inputs, starts)
            ]
            (outputs, extras, form), tangents = definitions.tangents(call.flat, call.inputs, tuple(units))
            return tangents + extras, (), (len(outputs), form)

        found, _, (count, form) = mapped(column, (arange(max(starts[-1], 1)),), randomness, None)
        blocks = [
            y[start : start + x.size].moveaxis(0, -1).reshape([*y.shape[1:], *x.shape])
            for y in found[:count]
            for x, start in zip(call.inputs, starts)
        ]
        return _nested(call, (found[:count], tuple([x[0] for x in found[count:]]), form), blocks)

    return transformed("jacfwd", func, run)


def hessian(func: Function, argnums: Argnums = 0) -> Function:
    """Makes the function that computes the Hessian of `func` in the arguments at `argnums`: `jacfwd` over `jacrev`.

    Example:
        >>> import oarlock as paddle
        >>> paddle.func.hessian(lambda x: x[0] ** 2 * x[1])(paddle.to_tensor([1.0, 3.0])).tolist()
        [[6.0, 2.0], [2.0, 0.0]]
    """
    return jacfwd(jacrev(func, argnums), argnums)
