"""Gradients, tangents and Laplacians of functions."""

from __future__ import annotations

from typing import Any

from oarlock.eager.autograd.switches import is_grad_enabled, set_grad_enabled
from oarlock.jit.func import definitions
from oarlock.jit.func.compiling import run_captured
from oarlock.jit.func.definitions import Recording, Results

from .calls import Argnums, Args, Call, Function, Kwargs, like_result, transformed
from .nests import matching


def _gradient_and_value(call: Call) -> tuple[Any, Results]:
    def scalar(*inputs: Any) -> Results:
        results = call.flat(*inputs)
        if not isinstance(results[2][0], int):
            raise TypeError(
                f"{call.name}: the function must return one scalar Tensor. For more, pass has_aux=True."
            )
        y = results[0][0]
        if y.ndim or not y.dtype.is_floating_point:
            raise ValueError(
                f"{call.name}: the function must return a real scalar, not {y.dtype.label}{y.shape}. "
                "Take its sum(), or use jacrev or vjp."
            )
        return results

    results, slopes = definitions.gradients(scalar, call.inputs)
    return call.like_arguments(slopes), results


def grad(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The function that gives the gradient of `func`, whose result is a scalar, in the arguments at `argnums`.

    A gradient is nested like its argument, with zeros for what is unused. With `has_aux`, `func` returns
    `(scalar, aux)`, and this gives `(gradient, aux)`. No tensor's `stop_gradient` or `grad` changes.

    >>> import oarlock as paddle
    >>> float(paddle.func.grad(lambda x: x**3)(paddle.to_tensor(2.0)))
    12.0
    """

    def run(args: Args, kwargs: Kwargs) -> Any:
        call = Call("grad", func, args, kwargs, argnums, has_aux)
        slopes, results = _gradient_and_value(call)
        return call.with_aux(results, slopes)

    return transformed("grad", func, run)


def grad_and_value(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Like `grad`, but it gives `(gradient, value)`, or with `has_aux` `(gradient, (value, aux))`."""

    def run(args: Args, kwargs: Kwargs) -> Any:
        call = Call("grad_and_value", func, args, kwargs, argnums, has_aux)
        slopes, results = _gradient_and_value(call)
        return slopes, call.with_aux(results, results[0][0])

    return transformed("grad_and_value", func, run)


def _of_all(name: str, func: Function, primals: Args, has_aux: bool) -> Call:
    return Call(name, func, primals, {}, tuple(range(len(primals))), has_aux)


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, and a function from its cotangents to a tuple with a gradient for each primal.

    That can be called any number of times. With `has_aux`, `aux` comes third.
    """
    call = _of_all("vjp", func, primals, has_aux)
    recording = Recording(call.flat, call.inputs)
    results = recording.results

    def pull(cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> tuple[Any, ...]:
        given = matching(cotangents, results[2][0], results[0], "vjp: the cotangents")
        with set_grad_enabled(is_grad_enabled() if create_graph is None else create_graph):
            return call.like_arguments(recording.pull(given, retain_graph))

    return call.with_aux(results, like_result(results, results[0]), pull)


def jvp(func: Function, primals: Args, tangents: Args, *, strict: bool = False, has_aux: bool = False) -> Any:
    """`func(*primals)`, and its derivative along `tangents`, by forward mode. With `has_aux`, `aux` comes third.

    `primals` and `tangents` are tuples, nested alike. With `strict`, a result that does not depend on them is an error.

    >>> import oarlock as paddle
    >>> x, direction = paddle.to_tensor([1.0, 2.0]), paddle.to_tensor([1.0, 0.5])
    >>> paddle.func.jvp(lambda x: x * x, (x,), (direction,))[1].tolist()
    [2.0, 2.0]
    """
    if not isinstance(primals, tuple) or not isinstance(tangents, tuple):
        raise TypeError("jvp: primals and tangents must be tuples, with an entry for each argument")

    def run(args: Args, kwargs: Kwargs) -> Any:
        call = _of_all("jvp", func, args[0], has_aux)

        def flat(*inputs: Any) -> Results:
            results = call.flat(*inputs)
            if strict and not definitions.each_depends_on(results[0], inputs):
                raise RuntimeError(
                    "jvp: with strict=True, each result must depend on the primals, and one does not"
                )
            return results

        directions = matching(args[1], call.form, call.inputs, "jvp: the tangents")
        results, found = definitions.tangents(flat, call.inputs, directions)
        return call.with_aux(results, like_result(results, results[0]), like_result(results, found))

    return run_captured(run, func, (primals, tangents), {})


def linearize(func: Function, *primals: Any) -> tuple[Any, Function]:
    """`func(*primals)`, and a function from a tangent for each primal to the tangent of that. `func` runs once."""
    call = _of_all("linearize", func, primals, False)
    recording = Recording(call.flat, call.inputs)
    results = recording.results

    def push(*tangents: Any) -> Any:
        return like_result(
            results, recording.push(matching(tangents, call.form, call.inputs, "linearize: the tangents"))
        )

    return like_result(results, results[0]), push


def laplacian(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The function that gives the sum of the second derivatives of `func` in each element of the chosen arguments.

    It has the shape of the result of `func`. The value, the gradient and the Laplacian go forward together, which takes
    about half the work of a Hessian's trace.

    >>> import oarlock as paddle
    >>> float(paddle.func.laplacian(lambda x: (x * x).sum())(paddle.ones([3])))
    6.0
    """

    def run(args: Args, kwargs: Kwargs) -> Any:
        call = Call("laplacian", func, args, kwargs, argnums, has_aux)
        require_real(call)
        results, found = definitions.laplacians(call.flat, call.inputs)
        return call.with_aux(results, like_result(results, found))

    return transformed("laplacian", func, run)


def require_real(call: Call, outputs: Args = ()) -> None:
    for x in (*call.inputs, *outputs):
        if x.dtype.is_complex:
            raise TypeError(
                f"{call.name} takes real tensors, not {x.dtype.label}. Split them with as_real()."
            )
