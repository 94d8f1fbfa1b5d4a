"""Each rewrite of `simplify`, and the cases near it that have to stay."""

import pytest
from graphs import assert_prints_as, parse

from oarlock.jit.transforms.simplify import simplify
from oarlock.runtime.ops.softmax import softmax

HEAD = "graph(%b: bool, %n: size, %x: float32[2, 3], %v: float32[3], %c: float32[2, 3, 4]):"


def full(value, shape=()):
    return f"full(shape={shape}, value={value}, dtype=float32)"


def graph(body):
    return "\n".join([HEAD, *body.split("; ")])


REWRITTEN = {
    "copy": ("%y = copy(%x); yield %y", "yield %x"),
    "detach": ("%y = detach(%x); yield %y", "yield %x"),
    "connect": ("%e = exp(%x); %y = connect(%x, %e); yield %y", "yield %x"),
    "leaf": ("%y: float32[3] = leaf(%v); yield %y", "yield %v"),
    "gate": ("%y: float32[3] = gate(%v, %b); yield %y", "yield %v"),
    "overwrite": ("%e = exp(%v); %y: float32[3] = overwrite(%v, %e); yield %y", "%e = exp(%v); yield %e"),
    "spoil": ("spoil(%x, writer='add_'); yield", "yield"),
    "two transposes become one": (
        "%t = transpose(%c, perm=(1, 0, 2)); %y = transpose(%t, perm=(0, 2, 1)); yield %y",
        "%y = transpose(%c, perm=(1, 2, 0)); yield %y",
    ),
    "two transposes cancel": (
        "%t = transpose(%x, perm=(1, 0)); %y = transpose(%t, perm=(1, 0)); yield %y",
        "yield %x",
    ),
    "a reshape to the same shape": ("%y = reshape(%x, shape=(2, 3)); yield %y", "yield %x"),
    "an expansion to the same shape": ("%y = expand(%x, shape=(2, 3)); yield %y", "yield %x"),
    "x * 1": (f"%k = {full(1)}; %y = multiply(%x, %k); yield %y", "yield %x"),
    "1 * x": (f"%k = {full(1.0, (3,))}; %y = multiply(%k, %x); yield %y", "yield %x"),
    "a view of a fill": (
        f"%k = {full(2, (6,))}; %y = reshape(%k, shape=(2, 3)); yield %y",
        f"%y = {full(2, (2, 3))}; yield %y",
    ),
    "equal ops": ("%p = exp(%x); %q = exp(%x); yield %p, %q", "%p = exp(%x); yield %p, %p"),
    "an op from outside a branch": (
        "%p = exp(%v); %y: float32[3] = cond(%b); then():; %q = exp(%v); yield %q; else():; yield %v; yield %y",
        "%p = exp(%v); %y: float32[3] = cond(%b); then():; yield %p; else():; yield %v; yield %y",
    ),
    "a known test": (
        "%no: bool = literal(value=False); %y: float32[3] = cond(%no); then():; yield %v; "
        "else():; %e = exp(%v); yield %e; yield %y",
        "%e = exp(%v); yield %e",
    ),
    "a test that a check has settled": (
        "check(%b, error=None); check(%b, error=None); %y: float32[3] = cond(%b); then():; yield %v; "
        "else():; %e = exp(%v); yield %e; yield %y",
        "check(%b, error=None); yield %v",
    ),
    "sizes that turn out not to fit": (
        "%k: size = literal(value=5); %z = full(shape=(%k,), value=0, dtype=float32); "
        "%y: float32[3] = add(%v, %z); yield %y",
        "%no: bool = literal(value=False); check(%no, error=None); %y: float32[3] = undefined(); yield %y",
    ),
    "an invariant": (
        "%y: float32[3] = loop(%b, %v); body(%p: float32[3]):; %e = exp(%v); yield %b, %e; yield %y",
        "%e = exp(%v); %y: float32[3] = loop(%b, %v); body(%p: float32[3]):; yield %b, %e; yield %y",
    ),
}
LEFT_ALONE = {
    "one transpose": "%y = transpose(%x, perm=(1, 0)); yield %y",
    "a reshape to another shape": "%y = reshape(%x, shape=(3, 2)); yield %y",
    "x * 2": f"%k = {full(2)}; %y = multiply(%x, %k); yield %y",
    "x * 0, which is NaN for an infinity": f"%k = {full(0)}; %y = multiply(%x, %k); yield %y",
    "x + 0, which changes -0.0": f"%k = {full(0)}; %y = add(%x, %k); yield %y",
    "a factor of 1 that broadcasts": f"%k = {full(1, (2, 3))}; %y = multiply(%v, %k); yield %y",
    "a factor that only a run knows": f"%k = {full('%n')}; %y = multiply(%x, %k); yield %y",
    "zeros of two signs": f"%p = {full(0.0)}; %q = {full(-0.0)}; yield %p, %q",
    "operands in another order": "%p = subtract(%x, %v); %q = subtract(%v, %x); yield %p, %q",
    "an op from inside a branch": (
        "%y: float32[3] = cond(%b); then():; %p = exp(%v); yield %p; else():; yield %v; %q = exp(%v); yield %y, %q"
    ),
    "a check inside a branch": (
        "cond(%b); then():; check(%b, error=None); yield; else():; yield; check(%b, error=None); yield"
    ),
    "equal collectives": "%p = barrier(%v); %q = barrier(%v); yield %p, %q",
    "equal instructions with fresh results": "%p: int = unique(); %q: int = unique(); yield %p, %q",
}


@pytest.mark.parametrize("case", REWRITTEN)
def test_a_rewrite(case):
    before, after = map(graph, REWRITTEN[case])
    assert_prints_as(simplify(parse(before)), after)


@pytest.mark.parametrize("case", LEFT_ALONE)
def test_what_has_to_stay(case):
    assert_prints_as(simplify(parse(graph(LEFT_ALONE[case]))), graph(LEFT_ALONE[case]))


def test_a_composite_is_expanded_unless_it_is_kept_whole():
    text = graph("%y = softmax(%x, axis=1); yield %y")
    names = {node.op.name for node in simplify(parse(text)).nodes}
    assert "exp" in names and "softmax" not in names
    assert_prints_as(simplify(parse(text), kept_whole=[softmax]), text)
