"""The AST transform alone: source in, and converted source out. `rt` is the runtime of a capture."""

import ast
import functools
import inspect
import sys
import textwrap

import pytest

from oarlock.jit.convert import conversion, source
from oarlock.jit.convert.conversion import converted, converted_text, for_capture, for_fallback, for_pushing
from oarlock.jit.convert.expressions import LONG_CHAIN, Unconvertible


def normal(text):
    """Without the differences of layout, which depend on the version of Python."""
    return ast.unparse(ast.parse(textwrap.dedent(text)))


def rewritten(function, rewrite=for_capture):
    found = source.find(function.__code__, function.__globals__)
    return conversion._rewritten(function.__code__, found, rewrite)[0]


def text_of(*nodes):
    return normal("\n".join(map(ast.unparse, nodes)))


def function_with(body):
    return "def f(a, b, c):\n" + textwrap.indent(textwrap.dedent(body).strip(), "    ") + "\n"


def body_of(function, rewrite=for_capture):
    """The converted statements, without the frame that every function gets."""
    statements = rewritten(function, rewrite).body
    if rewrite is for_capture and inspect.isgeneratorfunction(function):
        return text_of(*(s for s in statements if not ast.unparse(s).startswith("if False:")))
    return text_of(*statements[0].body)


def table(*rows):
    """Rows of `source => expected`, each named by its source."""
    pairs = [[textwrap.dedent(part).strip() for part in row.split("=>")] for row in rows]
    return pytest.mark.parametrize(
        ("written", "expected"), pairs, ids=[" ".join(written.split())[:60] for written, _ in pairs]
    )


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("def f(x): return x", "def f(x):\n def body_1(): rt.return_(x)\n return rt.function(body_1, ('x',))"),
        ("f = lambda x=1: x", "def lambda_(x):\n def body_1(): rt.return_(x)\n return rt.function(body_1, ('x',))"),
        (
            "@(lambda g: g)\ndef f(x: int, /, y=1, *z, k: int = 2, **m) -> int: pass",
            "def f(x, /, y, *z, k, **m):\n def body_1(): pass\n"
            " return rt.function(body_1, ('k', 'm', 'x', 'y', 'z'))",
        ),
        (
            "def f(x): y = lambda: x",  # `x` is in a cell, so it is not the function's alone
            "def f(x):\n def body_1():\n  nonlocal y\n  y = lambda: x\n"
            " return rt.function(body_1, ('y',))\n if False: del y",
        ),
        (
            "def f(rt, body_1): return rt",  # no name that is made up may hide one of the user's
            "def f(rt, body_1):\n def body_2(): rt_1.return_(rt)\n return rt_1.function(body_2, ('body_1', 'rt'))",
        ),
        ("def f(x): y = yield x", "def f(x):\n y = yield x\n if False: del y"),
    ],
)  # fmt: skip
def test_a_whole_function(written, expected, define):
    function = define(written)
    assert text_of(rewritten(function)) == normal(expected)
    assert normal(converted_text(function.__code__, function.__globals__)) == normal(expected)


ARITHMETIC = "+ add, - sub, * mul, @ matmul, / truediv, // floordiv, % mod, ** pow"
BINARY = f"{ARITHMETIC}, << lshift, >> rshift, & and, | or, ^ xor"
COMPARISONS = "== eq, != ne, < lt, <= le, > gt, >= ge"


@table(
    "a => a",
    "1.5 => 1.5",
    "g => rt.global_('g').value",
    "(a := b) => rt.cell(lambda: a).assign(b)",
    "a.x.y => rt.attribute(rt.attribute(a, 'x'), 'y')",
    "a[b] => rt.item(a, b)",
    "a[:b, -c::2] => rt.item(a, (rt.slice(None, b, None), rt.slice(rt.unary('neg', c), None, 2)))",
    *("a {} b => rt.binary('{}', a, b)".format(*pair.split()) for pair in BINARY.split(", ")),
    "-a => rt.unary('neg', a)",
    "+a => rt.unary('pos', a)",
    "~a => rt.unary('invert', a)",
    "-1 => -1",
    "not a => rt.not_(rt.truth(a))",
    "not (a or b) => rt.not_(rt.or_(rt.truth(a), lambda: rt.truth(b)))",
    *("a {} b => rt.compare(a, '{}', b)".format(*pair.split()) for pair in COMPARISONS.split(", ")),
    *(f"a {word} b => rt.compare(a, '{word}', b)" for word in ("is", "is not", "in", "not in")),
    "a < b <= c.x != 1 => rt.compare(a, 'lt', b, ('le', lambda: rt.attribute(c, 'x')), ('ne', lambda: 1))",
    "a and b and c => rt.and_(a, lambda: rt.and_(b, lambda: c))",
    "a and b or c => rt.or_(rt.and_(a, lambda: b), lambda: c)",
    "a if b else c => rt.choose(rt.truth(b), lambda: a, lambda: c)",
    "a(b, k=c) => rt.call(a, b, k=c)",
    "a.m(b) => rt.call(rt.attribute(a, 'm'), b)",
    "a(1, *b, k=c) => rt.call_spread(a, ('', 1), ('*', b), ('k', c))",
    "a(**b) => rt.call_spread(a, ('**', b))",
    # What is spread is taken at once if that could matter to a later part. Python takes a lone `*b` last.
    "a(*b, *c, k=1) => rt.call_spread(a, ('*', b), ('*', c), ('k', 1))",
    "[*a, b.x] => rt.sequence_of('list', ('*', rt.collect('tuple', a)), ('', rt.attribute(b, 'x')))",
    "a(*b, c()) => rt.call_spread(a, ('*', rt.collect('tuple', b)), ('', rt.call(c)))",
    "a(1, *b, k=c()) => rt.call_spread(a, ('', 1), ('*', rt.collect('tuple', b)), ('k', rt.call(c)))",
    "a(*b, k=c()) => rt.call_spread(a, ('*', b), ('k', rt.call(c)))",
    "a(**b, k=c()) => rt.call_spread(a, ('**', rt.collect('dict', b)), ('k', rt.call(c)))",
    "[a, (-b,)] => [a, (rt.unary('neg', b),)]",
    "[a, *b] => rt.sequence_of('list', ('', a), ('*', b))",
    "(*a, b()) => rt.sequence_of('tuple', ('*', rt.collect('tuple', a)), ('', rt.call(b)))",
    "{'k': -a} => {'k': rt.unary('neg', a)}",
    "{a: b, **c} => rt.dict_of((a, b), (c,))",
    "{**a, 1: b()} => rt.dict_of((rt.collect('dict', a),), (1, rt.call(b)))",
    "{a, 1} => rt.collect('set', [a, 1])",
    "{a, *b} => rt.set_of(('', a), ('*', b))",
    "{1, -2, (3, 4 + 5)} => {1, -2, (3, 4 + 5)}",
    "f'x{a}' => rt.joined('x', rt.formatted(a, None, ''))",
    "f'{a!r:>{b}}' => rt.joined(rt.formatted(a, 'r', rt.joined('>', rt.formatted(b, None, ''))))",
    "lambda x=-a, *, k=b.x, m: x + 1 => lambda x=rt.unary('neg', a), *, k=rt.attribute(b, 'x'), m: x + 1",
    """
    (-x for x in a)
    =>
    rt.GeneratorExpression(
        a,
        lambda source_1: (rt.unary('neg', x) for x in rt.iterate(source_1, None)),
        lambda source_1, emit_1: rt.each(source_1, None, lambda x: emit_1(rt.unary('neg', x))))
    """,
    """
    [y for x in a if b if x for y in x]
    =>
    rt.collect('list', rt.GeneratorExpression(
        a,
        lambda source_1: (
            y for x in rt.iterate(source_1, None) if rt.concrete(rt.truth(b)) if rt.concrete(rt.truth(x))
            for y in rt.iterate(x, None)),
        lambda source_1, emit_1: rt.each(source_1, None, lambda x: rt.if_(
            rt.truth(b), lambda: rt.if_(rt.truth(x), lambda: rt.each(x, None, lambda y: emit_1(y)))))))
    """,
    """
    {k: v for k, *v in k}
    =>
    rt.collect('dict', rt.GeneratorExpression(
        rt.global_('k').value,
        lambda source_1: ((k, v) for k, *v in rt.iterate(source_1, (None, '*'))),
        lambda source_1, emit_1: rt.each(source_1, (None, '*'), lambda k, v: emit_1((k, v)))))
    """,
    """
    {x for x, x in a}
    =>
    rt.collect('set', rt.GeneratorExpression(
        a,
        lambda source_1: (x for x, x in rt.iterate(source_1, (None, None))),
        lambda source_1, emit_1: rt.each(source_1, (None, None), lambda __1, x: emit_1(x))))
    """,
    # The closures share one `x`, so there is no pushed form.
    """
    [lambda: x for x in a]
    =>
    rt.collect('list', rt.GeneratorExpression(
        a, lambda source_1: (lambda: x for x in rt.iterate(source_1, None)), None))
    """,
)
def test_an_expression(written, expected, define):
    *_, returning = rewritten(define(function_with(f"return {written}"))).body[0].body
    assert text_of(returning) == normal(f"rt.return_({expected})")


@table(
    "pass => pass",
    "a() => rt.call(a)",
    "return => rt.return_(None)",
    "a = b => nonlocal a; a = b",
    "a.x = b => rt.member(a, 'x').value = b",
    "a[b:] = c => rt.entry(a, rt.slice(b, None, None)).value = c",
    "a, [b.x, *c] = a => nonlocal a, c; a, [rt.member(b, 'x').value, *c] = rt.unpack(a, (None, (None, '*')))",
    "a = b, c = c => nonlocal a, b, c; value_1 = c; a = value_1; b, c = rt.unpack(value_1, (None, None))",
    "a: g = b => nonlocal a; a = b",
    "x: g => nonlocal x; pass",
    "a += b => nonlocal a; a = rt.augmented('add', a, b)",
    "a.x *= b => place_1 = rt.member(a, 'x'); place_1.value = rt.augmented('mul', place_1.value, b)",
    "a[b] -= c => place_1 = rt.entry(a, b); place_1.value = rt.augmented('sub', place_1.value, c)",
    "del a.x, b[c] => del rt.member(a, 'x').value, rt.entry(b, c).value",
    "global g; g = a => pass; rt.global_('g').value = a",
    "global g; del g => pass; del rt.global_('g').value",
    "global g; (g := a) => pass; rt.global_('g').assign(a)",
    # A variable is read directly only if it is certain to have a value.
    "x = a; return x => nonlocal x; x = a; rt.return_(x)",
    "del a; return a => nonlocal a; del a; rt.return_(rt.local(lambda: a))",
    "x += a => nonlocal x; x = rt.augmented('add', rt.local(lambda: x), a)",
    "import os.path, math as m => nonlocal m, os; import os.path, math as m",
    """
    global os; import os.path, math as m
    =>
    nonlocal m; pass
    import os.path as module_1, os as module_1; rt.global_('os').value = module_1
    import math as module_1; m = module_1
    """,
    "from ..m import x, y as z => nonlocal x, z; x = rt.imported('m', 2, 'x'); z = rt.imported('m', 2, 'y')",
    "raise => rt.guard_handled_error(); raise",
    "raise a() => rt.raise_(rt.call(a))",
    "raise a from None => rt.raise_(a, None)",
    "assert a => def fail_1(): rt.failure()\nrt.assert_(rt.truth(a), fail_1)",
    "assert a, b() => def fail_1(): rt.failure(rt.call(b))\nrt.assert_(rt.truth(a), fail_1)",
    """
    if a and b: x = c
    return x
    =>
    nonlocal x
    def then_1(): nonlocal x; x = c
    rt.if_(rt.and_(rt.truth(a), lambda: rt.truth(b)), then_1, None)
    rt.return_(rt.local(lambda: x))
    """,
    """
    if a: return 1
    elif b: return 2
    else: return 3
    =>
    def then_1(): rt.return_(1)
    def otherwise_2():
        def then_2(): rt.return_(2)
        def otherwise_1(): rt.return_(3)
        rt.if_(rt.truth(b), then_2, otherwise_1)
    rt.if_(rt.truth(a), then_1, otherwise_2)
    """,
    """
    while a: break
    else: b()
    =>
    def turn_1(): rt.break_()
    def otherwise_1(): rt.call(b)
    rt.while_(lambda: rt.truth(a), turn_1, otherwise_1)
    """,
    """
    for x, b.y in a(): continue
    else: c()
    =>
    nonlocal x
    def turn_1(item_1):
        nonlocal x
        x, rt.member(b, 'y').value = rt.unpack(item_1, (None, None))
        rt.continue_()
    def otherwise_1(): rt.call(c)
    rt.for_(rt.call(a), turn_1, otherwise_1)
    """,
    """
    for a in {1, 1}: pass
    =>
    nonlocal a
    def turn_1(item_1): nonlocal a; a = item_1; pass
    rt.for_(frozenset({1}), turn_1, None)
    """,
    """
    try: a()
    except b.E as e: c(e)
    except: raise
    else: return 1
    finally: c()
    =>
    nonlocal e
    def attempt_1(): rt.call(a)
    def handle_1(error_1):
        nonlocal e
        e = error_1
        rt.call(c, rt.local(lambda: e))
        e = error_1
        del e
    def handle_2(error_2): rt.guard_handled_error(); raise
    def otherwise_1(): rt.return_(1)
    def finish_1(): rt.call(c)
    rt.try_(attempt_1, ((lambda: rt.attribute(b, 'E'), handle_1), (None, handle_2)), otherwise_1, finish_1)
    """,
    """
    try: a()
    finally: b()
    =>
    def attempt_1(): rt.call(a)
    def finish_1(): rt.call(b)
    rt.try_(attempt_1, (), None, finish_1)
    """,
    """
    with a() as b, c: pass
    =>
    nonlocal b
    def inside_2(entered_1):
        nonlocal b
        b = entered_1
        def inside_1(entered_2): pass
        rt.with_(c, inside_1)
    rt.with_(rt.call(a), inside_2)
    """,
    """
    match a():
        case 1 if b: return 1
        case _: return 2
    =>
    subject_1 = rt.call(a)
    def then_1(): rt.return_(1)
    def otherwise_1():
        def then_2(): rt.return_(2)
        rt.if_(rt.truth(rt.fits(('named', None, None), subject_1)), then_2, None)
    rt.if_(
        rt.and_(rt.truth(rt.fits(('compared', 'eq', lambda: 1), subject_1)), lambda: rt.truth(b)),
        then_1, otherwise_1)
    """,
    """
    @a.d
    def h(x = -c):
        if x: return x + 1
    =>
    nonlocal h
    @rt.decorator(rt.attribute(a, 'd'))
    def h(x = rt.unary('neg', c)):
        if x: return x + 1
    """,
    "class C(a): k = b() => nonlocal C\nclass C(a, metaclass=rt.define_class): k = rt.call(b)",
    # These are refused only if the line is reached.
    "class C(k=a): pass => nonlocal C; rt.unsupported('`class C(k=a):` has keywords, or more than plain definitions')",
    "async def h(): pass => nonlocal h; rt.unsupported('`async def h():` is a kind of statement that is not captured')",
    "try: a()\nexcept* b: pass => rt.unsupported('`try:` is a kind of statement that is not captured')",
)  # fmt: skip
def test_a_statement(written, expected, define):
    assert body_of(define(function_with(written))) == normal(expected)


X, Y = "lambda: rt.cell(lambda: x)", "lambda: rt.cell(lambda: y)"
ANYTHING, ONE = "('named', None, None)", "('compared', 'eq', lambda: 1)"


@table(
    f"1 => {ONE}",
    "b.RED => ('compared', 'eq', lambda: rt.attribute(b, 'RED'))",
    "None => ('compared', 'is', lambda: None)",
    f"_ => {ANYTHING}",
    f"x => ('named', None, {X})",
    f"1 as x => ('named', {ONE}, {X})",
    f"1 | True => ('either', {ONE}, ('compared', 'is', lambda: True))",
    "[] => ('sequence', (), None)",
    f"[*_, 1] => ('sequence', ({ANYTHING}, {ONE}), 0)",
    f"(x, *y) => ('sequence', (('named', None, {X}), ('named', None, {Y})), 1)",
    f"{{'k': 1, b.K: _, **y}} => ('mapping', lambda: ('k', rt.attribute(b, 'K')), ({ONE}, {ANYTHING}), {Y})",
    f"g(1, k=x) => ('instance', lambda: rt.global_('g').value, ({ONE}, ('named', None, {X})), ('k',))",
)
def test_a_pattern(written, expected, define):
    *_, branching = rewritten(define(function_with(f"match a:\n case {written}: pass"))).body[0].body
    assert text_of(branching) == normal(f"rt.if_(rt.truth(rt.fits({expected}, subject_1)), then_1, None)")


@table(
    "a = yield -b => a = yield rt.unary('neg', b)",
    "yield from a => yield from rt.iteration.delegate(a)",
    "yield; return -a => yield; return rt.unary('neg', a)",
    "(yield) if a else b => (yield) if rt.concrete(rt.truth(a)) else b",
    "if a: yield\nelse: b() => if rt.concrete(rt.truth(a)): yield\nelse: rt.call(b)",
    "yield\nif a: return => yield\nif rt.concrete(rt.truth(a)): return",
    "while a: yield; break => while rt.concrete(rt.truth(a)): yield; break",
    "for a.x, in c: yield; continue => for rt.member(a, 'x').value, in rt.iterate(c, (None,)): yield; continue",
    # A statement that neither yields nor jumps out is converted as anywhere else.
    "yield\nwhile a: break => yield\ndef turn_1(): rt.break_()\nrt.while_(lambda: rt.truth(a), turn_1, None)",
    """
    try: yield a
    except b: c()
    finally: c()
    =>
    try:
        with rt.generators.Watch() as watch_1: watch_1.resumed((yield watch_1.suspended(a)))
    except rt.generators.SIGNALS: raise
    except b: rt.call(c)
    finally: rt.call(c)
    """,
    """
    with a as b: yield
    =>
    with rt.Managed(a) as b:
        with rt.generators.Watch() as watch_1: watch_1.resumed((yield watch_1.suspended(None)))
    """,
)  # fmt: skip
def test_a_statement_of_a_generator(written, expected, define):
    assert body_of(define(function_with(written))) == normal(expected)


@table(
    "yield => emit_1(None)",
    "yield -a; return => emit_1(rt.unary('neg', a)); rt.return_(None)",
    "yield from a() => rt.each(rt.call(a), None, emit_1)",
    "if a: yield b => def then_1(): emit_1(b)\nrt.if_(rt.truth(a), then_1, None)",
)
def test_a_generator_that_pushes_its_elements(written, expected, define):
    function = define(function_with(written))
    assert body_of(function, for_pushing) == normal(expected)
    assert ast.unparse(rewritten(function, for_pushing).args) == "emit_1, /, a, b, c"
    assert not converted(function, for_pushing).code.co_flags & inspect.CO_GENERATOR


@table(
    "return a.m(b(), *c) + g => return rt.callee(a.m)(rt.callee(b)(), *c) + g",
    "if a()(): yield => if rt.callee(rt.callee(a)())(): yield",
    "[b(x) for x in a] => [rt.callee(b)(x) for x in a]",
    "def h(): a() => def h(): a()",
    "lambda: a() => lambda: a()",
)
def test_a_fallback_changes_only_its_own_calls(written, expected, define):
    found = text_of(*rewritten(define(function_with(written)), for_fallback).body)
    assert found.replace(repr(conversion._RUNTIME), "rt") == normal(expected)


def test_a_fallback_reaches_its_runtime_without_a_variable(define):
    function, asked = define("def f(x): return [abs(y) for y in x], sorted(locals())"), []
    runtime = type("Runtime", (), {"callee": staticmethod(lambda target: asked.append(target) or target)})
    code = conversion.with_runtime(converted(function, for_fallback).code, runtime)
    assert conversion.with_code(function, code, {})([-1]) == ([1], ["x"])
    assert asked == [abs, sorted, locals]


def chained(name, numbers):
    return functools.reduce(lambda rest, n: f"rt.{name}({n}, lambda: {rest})", numbers[-2::-1], numbers[-1])


@pytest.mark.parametrize("word", ["and", "or"])
def test_a_long_chain_of_operands_is_halved(word, define):
    short, long = range(LONG_CHAIN), range(2 * LONG_CHAIN)
    body = lambda numbers: body_of(define(function_with("a = " + f" {word} ".join(map(str, numbers)))))
    first, second = chained(f"{word}_", short), chained(f"{word}_", long[LONG_CHAIN:])
    assert body(short) == normal(f"nonlocal a; a = {first}")
    assert body(long) == normal(f"nonlocal a; a = rt.{word}_({first}, lambda: {second})")


LINKS = range(1, LONG_CHAIN + 2)


def test_a_long_conditional_expression_is_flat(define):
    function = define(function_with("return " + "".join(f"{n} if a({n}) else " for n in LINKS) + "b"))
    cases = "".join(f"(lambda: rt.truth(rt.call(a, {n})), lambda: {n})," for n in LINKS)
    assert body_of(function) == normal(f"rt.return_(rt.first_of(({cases}), lambda: b))")


def test_a_long_chain_of_elif_is_flat(define):
    function = define(function_with("el".join(f"if a({n}): b({n})\n" for n in LINKS) + "else: c()"))
    blocks = "".join(f"def then_{n}(): rt.call(b, {n})\n" for n in LINKS) + "def otherwise_1(): rt.call(c)\n"
    cases = "".join(f"(lambda: rt.truth(rt.call(a, {n})), then_{n})," for n in LINKS)
    assert body_of(function) == normal(f"{blocks}rt.first_of(({cases}), otherwise_1)")


@pytest.mark.parametrize(
    ("links", "start", "after_each"),
    [(LINKS[:-1], "", ""), (LINKS, "depth_1 = rt.depth()\n", "rt.flatten(depth_1)\n")],
    ids=["few", "many"],
)
def test_many_early_exits_are_flattened(links, start, after_each, define):
    function = define(function_with("".join(f"if a: return {n}\n" for n in links) + "b()"))
    exits = [f"def then_{n}(): rt.return_({n})\nrt.if_(rt.truth(a), then_{n}, None)\n" for n in links]
    assert body_of(function) == normal(start + "".join(text + after_each for text in exits) + "rt.call(b)")


@pytest.mark.parametrize(
    ("owner", "written", "expected"),
    [
        ("C", "a.__x", "rt.attribute(a, '_C__x')"),
        ("__C", "a.__x = 1", "rt.member(a, '_C__x').value = 1"),
        ("C", "__g", "rt.global_('_C__g').value"),
        ("C", "a.__x__, a._x", "rt.attribute(a, '__x__'), rt.attribute(a, '_x')"),
        ("__", "a.__x", "rt.attribute(a, '__x')"),
        ("C", "super()", "rt.call(rt.global_('super').value, rt.cell(lambda: __class__).value, a)"),
    ],
)  # fmt: skip
def test_a_method(owner, written, expected, define):
    assert body_of(define(f"class {owner}:\n def m(a): {written}\nf = {owner}.m")) == normal(expected)


@table(
    "return x => rt.return_(rt.cell(lambda: x).value)",
    "nonlocal x; x = 1 => pass; rt.cell(lambda: x).value = 1",
    "return a.__x => rt.return_(rt.attribute(a, '__x'))",
)
def test_a_closure(written, expected, define):
    function = define(f"def outer(x):\n def inner(a): {written}\n return inner\nf = outer(0)")
    assert body_of(function) == normal(expected)


def test_annotations_are_converted_if_python_evaluates_them_at_once(define):
    written, at_once = (
        "def h(x: b.T) -> g: pass",
        "def h(x: rt.attribute(b, 'T')) -> rt.global_('g').value: pass",
    )
    expected = at_once if sys.version_info < (3, 14) else written
    assert body_of(define(function_with(written))) == normal(f"nonlocal h\n{expected}")


def test_postponed_annotations_are_left_alone(define):
    function = define("from __future__ import annotations\n" + function_with("def h(x: a.T) -> g: pass"))
    assert body_of(function) == normal("nonlocal h\ndef h(x: a.T) -> g: pass")


@pytest.mark.parametrize(
    ("written", "rewrite", "cause"),
    [
        ("async def f(): pass", for_capture, "`f` is asynchronous"),
        ("async def f(): yield", for_fallback, "`f` is asynchronous"),
        ("def f(a): return (await x for x in a)", for_capture, "`await` is not supported"),
        ("def f(a): return (x async for x in a)", for_capture, "a comprehension is asynchronous"),
        ("def f(a): return [1 for a.x in a]", for_capture, "assigns to something other than names"),
        ("def f(a): return super().m", for_capture, r"super\(\) without arguments is used outside a method"),
        ("def f(a): 0 < a < (yield)", for_capture, "`yield` stands inside a chained comparison"),
        ("def f(a): a or (yield)", for_capture, "`yield` stands after `and` or `or`"),
        ("def f(a): a((yield))", for_pushing, "the value of a `yield` is used"),
        ("def f(a): a = yield from a", for_pushing, "the value of a `yield` is used"),
        ("def f():\n global g\n def g(): pass", for_capture, "name `g` is bound by a definition"),
    ],
)
def test_what_is_refused(written, rewrite, cause, define):
    with pytest.raises(Unconvertible, match=cause):
        converted(define(written), rewrite)
