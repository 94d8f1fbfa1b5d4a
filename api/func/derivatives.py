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
    """Makes the function that computes the gradient of `func`. No tensor's `stop_gradient` or `grad` changes.

    Args:
        func: A function that returns a real scalar. Its arguments may be nested lists, tuples and dicts of tensors.
        argnums: The position of the argument to differentiate with respect to, or a tuple of several.
        has_aux: Whether `func` returns `(result, aux)`, where `aux` is passed on and not differentiated.

    Returns:
        A function with the arguments of `func`. It returns the gradient, or with `has_aux` `(gradient, aux)`.
        A gradient is nested like its argument, with zeros for what is unused.

    Example:
        >>> import oarlock as paddle
        >>> from oarlock.func import grad
        >>> x = paddle.to_tensor(2.0)
        >>> float(grad(lambda x: x**4)(x)), float(grad(grad(lambda x: x**4))(x))
        (32.0, 48.0)
    """

    def run(args: Args, kwargs: Kwargs) -> Any:
        call = Call("grad", func, args, kwargs, argnums, has_aux)
        slopes, results = _gradient_and_value(call)
        return call.with_aux(results, slopes)

    return transformed("grad", func, run)


def grad_and_value(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Like `grad`, but its function returns `(gradient, value)`, or with `has_aux` `(gradient, (value, aux))`.

    Example:
        >>> import oarlock as paddle
        >>> gradient, value = paddle.func.grad_and_value(lambda x: x**3)(paddle.to_tensor(2.0))
        >>> float(gradient), float(value)
        (12.0, 8.0)
    """

    def run(args: Args, kwargs: Kwargs) -> Any:
        call = Call("grad_and_value", func, args, kwargs, argnums, has_aux)
        slopes, results = _gradient_and_value(call)
        return slopes, call.with_aux(results, results[0][0])

    return transformed("grad_and_value", func, run)


def _of_all(name: str, func: Function, primals: Args, has_aux: bool) -> Call:
    return Call(name, func, primals, {}, tuple(range(len(primals))), has_aux)


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Runs `func` once, and prepares its vector-Jacobian products (reverse mode).

    Args:
        func: A function of tensors.
        *primals: Its arguments.
        has_aux: Whether `func` returns `(result, aux)`, where `aux` is passed on and not differentiated.

    Returns:
        `(result, pullback)`, and `aux` third with `has_aux`. `pullback(cotangents)` takes tensors nested like the
        result, and returns a tuple with a gradient for each primal. It can be called any number of times.

    Example:
        >>> import oarlock as paddle
        >>> y, pullback = paddle.func.vjp(lambda x: x * x, paddle.to_tensor([1.0, 2.0]))
        >>> pullback(paddle.to_tensor([1.0, 10.0]))[0].tolist()
        [2.0, 40.0]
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
    """Computes `func(*primals)` and its directional derivative, a Jacobian-vector product (forward mode).

    Args:
        func: A function of tensors.
        primals: A tuple of its arguments.
        tangents: The direction: a tuple that is nested like `primals`.
        strict: Whether a result that does not depend on the primals raises `RuntimeError`, rather than get zeros.
        has_aux: Whether `func` returns `(result, aux)`, where `aux` is passed on and not differentiated.

    Returns:
        `(result, tangent)`, and `aux` third with `has_aux`.

    Example:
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
    """Runs `func` once, and prepares any number of Jacobian-vector products at that point.

    Args:
        func: A function of tensors.
        *primals: Its arguments.

    Returns:
        `(result, pushforward)`. `pushforward` takes a tangent for each primal, and returns the tangent of the result.

    Example:
        >>> import oarlock as paddle
        >>> y, pushforward = paddle.func.linearize(lambda x: x * x, paddle.to_tensor([1.0, 2.0]))
        >>> pushforward(paddle.ones([2])).tolist()
        [2.0, 4.0]
    """
    call = _of_all("linearize", func, primals, False)
    recording = Recording(call.flat, call.inputs)
    results = recording.results

    def push(*tangents: Any) -> Any:
        return like_result(
            results, recording.push(matching(tangents, call.form, call.inputs, "linearize: the tangents"))
        )

    return like_result(results, results[0]), push


def laplacian(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Makes the function that computes the Laplacian of `func`: the sum of its unmixed second derivatives.

    The value, the gradient and the Laplacian go forward together, which takes about half the work of a Hessian's trace.

    Args:
        func: A function of real tensors.
        argnums: The position of the argument to differentiate with respect to, or a tuple of several.
        has_aux: Whether `func` returns `(result, aux)`, where `aux` is passed on and not differentiated.

    Returns:
        A function with the arguments of `func`. It returns the Laplacian, in the shape of the result of `func`, or with
        `has_aux` `(laplacian, aux)`.

    Example:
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
