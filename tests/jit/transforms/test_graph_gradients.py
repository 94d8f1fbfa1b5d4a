"""Gradients of graphs, against finite differences of the same function in NumPy, and against derivatives by hand."""

import numpy as np
import pytest
from graphs import Parser, assert_prints_as, parse

import oarlock as paddle
from oarlock.jit.execution.stats import Stats
from oarlock.jit.execution.stretch import Stretch
from oarlock.jit.transforms.gradient_flow import gradient_sources
from oarlock.jit.transforms.simplify import simplify
from oarlock.jit.transforms.tracking import Tracker

T = "float64[2]"
HEAD = f"""
graph(%n: size, %x: {T}, %w: {T}):
  %zero: int = literal(value=0)
  %one: int = literal(value=1)
  %any: bool = scalar(%zero, %n, function='lt')
"""
NEXT = "%j: int = scalar(%i, %one, function='add')\n%more: bool = scalar(%j, %n, function='lt')"


def turns(n, x, step):
    """`x`, and what each of `n` steps makes of it."""
    found = [x]
    for turn in range(n):
        found.append(step(turn, found[-1]))
    return found


CASES = {
    "a straight line": (
        """
        %p = multiply!(%x, %w)
        %s = sin!(%p)
        %y = multiply!(%s, %x)
        yield %y
        """,
        lambda n, x, w: np.sin(x * w) * x,
    ),
    "a branch": (
        f"""
        %r: {T} = cond(%any)
          then():
            %s = sin!(%x)
            %p = multiply!(%s, %w)
            yield %p
          else():
            %e = exp!(%w)
            yield %e
        %y = multiply!(%r, %x)
        yield %y
        """,
        lambda n, x, w: (np.sin(x) * w if n else np.exp(w)) * x,
    ),
    "two names that may be one tensor": (
        f"""
        %r: {T} = cond(%any)
          then():
            yield %x
          else():
            yield %w
        %p = multiply!(%r, %x)
        %y = multiply!(%p, %w)
        yield %y
        """,
        lambda n, x, w: (x if n else w) * x * w,
    ),
    "a loop": (
        f"""
        %count: int, %r: {T} = loop(%any, %zero, %x)
          body(%i: int, %h: {T}):
            %p = multiply!(%h, %w)
            %s = sin!(%p)
            {NEXT}
            yield %more, %j, %s
        %y = multiply!(%r, %w)
        yield %y
        """,
        lambda n, x, w: turns(n, x, lambda _, h: np.sin(h * w))[-1] * w,
    ),
    "a loop that swaps two tensors": (
        f"""
        %count: int, %a: {T}, %b: {T} = loop(%any, %zero, %x, %w)
          body(%i: int, %p: {T}, %q: {T}):
            {NEXT}
            yield %more, %j, %q, %p
        %s = sin!(%a)
        %y = multiply!(%s, %b)
        yield %y
        """,
        lambda n, x, w: np.sin(w) * x if n % 2 else np.sin(x) * w,
    ),
    "a branch in a loop": (
        f"""
        %count: int, %r: {T} = loop(%any, %zero, %x)
          body(%i: int, %h: {T}):
            %second: bool = scalar(%i, %one, function='eq')
            %t: {T} = cond(%second)
              then():
                yield %h
              else():
                %p = multiply!(%h, %w)
                %s = sin!(%p)
                yield %s
            {NEXT}
            yield %more, %j, %t
        %y = multiply!(%r, %w)
        yield %y
        """,
        lambda n, x, w: turns(n, x, lambda turn, h: h if turn == 1 else np.sin(h * w))[-1] * w,
    ),
    "items of a list": (
        f"""
        %empty: list<{T}> = list_new()
        %first: list<{T}> = list_push(%empty, %x)
        %s = sin!(%w)
        %both: list<{T}> = list_push(%first, %s)
        %rest: list<{T}> = list_pop(%both)
        %distance: int = scalar(%n, %one, function='min')
        %a: {T} = list_get(%both, %distance)
        %b: {T} = list_get(%rest, %zero)
        %p = multiply!(%a, %b)
        %y = multiply!(%p, %w)
        yield %y
        """,
        lambda n, x, w: (x if n else np.sin(w)) * x * w,
    ),
    "a list that a loop fills": (
        f"""
        %empty: list<{T}> = list_new()
        %first: list<{T}> = list_push(%empty, %x)
        %count: int, %last: {T}, %all: list<{T}> = loop(%any, %zero, %x, %first)
          body(%i: int, %h: {T}, %earlier: list<{T}>):
            %p = multiply!(%h, %w)
            %later: list<{T}> = list_push(%earlier, %p)
            {NEXT}
            yield %more, %j, %p, %later
        %length: size = scalar(%n, %one, function='add')
        %rows: float64[%length, 2] = list_stack!(%all)
        %y = multiply!(%rows, %w)
        yield %y
        """,
        lambda n, x, w: np.stack(turns(n, x, lambda _, h: h * w)) * w,
    ),
}
X, W = np.array([0.3, -1.1]), np.array([0.7, 1.3])


def leaves():
    return [paddle.to_tensor(array, stop_gradient=False) for array in (X, W)]


def finite_differences(function, at):
    return np.array([(function(at + step) - function(at - step)) / 2e-6 for step in 1e-6 * np.eye(len(at))])


@pytest.mark.parametrize("n", [0, 1, 3])
@pytest.mark.parametrize("case", CASES)
def test_a_native_gradient_matches_finite_differences(case, n):
    body, function = CASES[case]
    stats, inputs, expected = Stats(), leaves(), function(n, X, W)
    seed = np.arange(1.0, expected.size + 1).reshape(expected.shape)
    (y,) = Stretch(parse(HEAD + body), stats).run([n, *inputs])
    by_x, by_w = paddle.grad(y, inputs, paddle.to_tensor(seed))
    np.testing.assert_allclose(y.numpy(), expected, rtol=1e-12)
    np.testing.assert_allclose(
        by_x, finite_differences(lambda x: (function(n, x, W) * seed).sum(), X), rtol=1e-6
    )
    np.testing.assert_allclose(
        by_w, finite_differences(lambda w: (function(n, X, w) * seed).sum(), W), rtol=1e-6
    )
    assert (stats.native_calls, stats.host_ops) == (2, 0)


def test_a_straight_line_differentiates_again():
    x, w = leaves()
    (y,) = Stretch(parse(HEAD + CASES["a straight line"][0]), Stats()).run([0, x, w])
    (first,) = paddle.grad(y, x, create_graph=True)
    (second,) = paddle.grad(first, x)
    np.testing.assert_allclose(second, 2 * W * np.cos(X * W) - X * W**2 * np.sin(X * W), rtol=1e-12)


@pytest.mark.parametrize("n", [0, 1])
def test_an_input_that_the_path_does_not_reach_has_no_gradient(n):
    body = f"%r: {T} = cond(%any)\nthen():\nyield %x\nelse():\nyield %w\n%y = exp!(%r)\nyield %y"
    inputs = leaves()
    (y,) = Stretch(parse(HEAD + body), Stats()).run([n, *inputs])
    absent, present = paddle.grad(y, inputs if n == 0 else inputs[::-1], allow_unused=True)
    assert absent is None
    np.testing.assert_allclose(present, np.exp(X if n else W), rtol=1e-12)


def test_two_names_of_one_tensor_add_to_one_accumulator_in_the_order_of_the_tape():
    """Last first, the sum is (1e16 + 1) - 1e16 = 0. A sum for each name would give (1e16 - 1e16) + 1 = 1."""
    body = f"""
    %r: {T} = cond(%any)
      then():
        yield %x
      else():
        yield %w
    %a = copy!(%x)
    %b = copy!(%r)
    %c = copy!(%x)
    yield %a, %b, %c
    """
    x, w = leaves()
    outputs = Stretch(parse(HEAD + body), Stats()).run([1, x, w])
    seeds = [paddle.full([2], value, "float64") for value in (-1e16, 1, 1e16)]
    assert paddle.grad(outputs, x, seeds)[0].tolist() == [0, 0]


def test_a_grad_node_becomes_the_ops_of_its_rules():
    head = f"graph(%x: {T}, %w: {T}, %seed: {T}):"
    graph = parse(f"""{head}
      %p = multiply!(%x, %w)
      %y = exp!(%p)
      %g: {T}, %present: bool = grad(%y, %seed, %x, outputs=1, retain=False, create_graph=False)
      %needs: bool = tracked(%w)
      yield %g, %present, %needs
    """)
    x = graph.params[0]
    assert_prints_as(
        simplify(Tracker(graph, {x: x}).result),
        f"""{head}
          %p = multiply(%x, %w)
          %y = exp(%p)
          %by_p = multiply(%seed, %y)
          %g = multiply(%by_p, %w)
          %yes: bool = literal(value=True)
          %no: bool = literal(value=False)
          yield %g, %yes, %no
        """,
    )


SOURCES = {
    "%r = add!(%x, %w)": ["x", "w"],
    "%r = add(%x, %w)": [],
    "%r = concat!(%x, %w, %x, axis=0)": ["x", "w", "x"],
    "%r = take!(%x, %at, axis=0)": ["x"],
    "%r = detach!(%x)": [],
    "%r = cast!(%x, dtype=float32)": ["x"],
    "%r = cast!(%x, dtype=int64)": [],
    f"%r: {T} = leaf(%x)": [],
    f"%r: {T} = leaf!(%x)": ["x"],
    f"%r: {T} = gate!(%x, %b)": ["x"],
    f"%r: {T} = overwrite(%x, %w)": ["x"],
    f"%r: list<{T}> = list_push(%xs, %x)": ["xs", "x"],
    f"%r: {T} = host_call!(%b, %x, %at, function=callback)": ["x"],
}


@pytest.mark.parametrize("node", SOURCES)
def test_where_the_gradient_of_a_result_goes(node):
    parser = Parser(f"graph(%b: bool, %x: {T}, %w: {T}, %at: int64[1], %xs: list<{T}>):\n{node}\nyield")
    found = gradient_sources(parser.graph.nodes[0], parser.values["r"])
    assert found == [parser.values[name] for name in SOURCES[node]]
