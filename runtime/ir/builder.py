"""Appends nodes to the innermost open region. While it is active, arithmetic on `Sym`s lands here too."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

from ..devices import CPU, Place, mixed_devices
from . import instructions as ins
from . import symbolic
from .graph import Location, Node, Region, Value
from .primitive import Effect, Primitive, TensorOp
from .symbolic import Bool, Int, Number, Sym
from .types import SIZE, ScalarType, TensorType, Type


class OpenRegion:
    """An open region, with what has been computed and learnt inside it."""

    def __init__(self, region: Region) -> None:
        self.region = region
        self.computed: dict[Hashable, Value] = {}
        self.facts: dict[Value, bool] = {}


class Builder:
    def __init__(self, region: Region | None = None) -> None:
        self.scopes = [OpenRegion(region or Region())]
        self.location: Location | None = None
        # What is made from no placed value is unplaced: it is on `device`, and is made again where it is needed.
        self.device: Place = CPU
        self._unplaced: set[Value] = set()
        self.has_shown_symbol = False  # a `Sym` has been turned into text, which an error may now hold

    @property
    def region(self) -> Region:
        return self.scopes[-1].region

    @contextlib.contextmanager
    def activated(self) -> Iterator[None]:
        outer, symbolic.active.builder = symbolic.active.builder, self
        try:
            yield
        finally:
            symbolic.active.builder = outer

    @contextlib.contextmanager
    def inside(self, region: Region) -> Iterator[Region]:
        depth = len(self.scopes)
        self.scopes.append(OpenRegion(region))
        try:
            yield region
        finally:
            del self.scopes[depth:]

    @contextlib.contextmanager
    def noting_symbols(self) -> Iterator[None]:
        """Marks what the block raises, or leaves in a check, once it has turned a `Sym` into text."""
        outer, self.has_shown_symbol = self.has_shown_symbol, False
        try:
            yield
        except Exception as error:
            if self.has_shown_symbol:
                symbolic.note_symbols(error)
            raise
        finally:
            self.has_shown_symbol = outer

    def append(
        self,
        op: Primitive,
        inputs: Iterable[Value],
        results: Iterable[Value],
        attrs: dict[str, Any] | None = None,
        regions: Iterable[Region] = (),
        recorded: bool = False,
        effects: Effect = Effect.NONE,
    ) -> Node:
        node = Node(op, inputs, attrs or {}, results, regions, recorded, self.location, effects)
        self.region.nodes.append(node)
        return node

    def emit(self, op: Primitive, inputs: Iterable[Value], type: Type, **attrs: object) -> Value:
        """Appends an instruction that has one result."""
        return self.append(op, inputs, [Value(type)], attrs).result

    def apply(
        self, op: TensorOp, inputs: Sequence[Value], attrs: dict[str, Any], recorded: bool = False
    ) -> Value:
        """Appends a tensor op, and gives its first result. The node's results are the op's tensors, and then each
        of their sizes that depends on the data.
        """
        placed = [value.tensor_type for value in inputs if value not in self._unplaced]
        device = placed[0].device if placed else self.device
        for kind in placed:
            if kind.device is not device:
                raise mixed_devices(op.name, [(TensorType(t.shape, t.dtype), t.device) for t in placed])
        if op.destination is not None:
            source, device = device, op.destination(**attrs)
            if not placed or source is device:
                self._unplaced.discard(value := self._made_on(inputs[0], device))
                return value
        else:
            inputs = [self._made_on(value, device) for value in inputs]
        tensors: list[Value] = []
        sizes: list[Value] = []
        for result in op.infer_all(*[value.tensor_type for value in inputs], **attrs):
            shape = list(result.shape)
            for axis, size in enumerate(shape):
                if size is None:
                    sizes.append(Value(SIZE))
                    shape[axis] = Sym.of(sizes[-1])
            tensors.append(Value(TensorType(tuple(shape), result.dtype, device)))
        if not (placed or sizes or Effect.EXTERNAL in op.effects or op.result_count > 1):
            self._unplaced.add(tensors[0])
        return self.append(op, inputs, tensors + sizes, attrs, recorded=recorded).result

    def apply_all(
        self, op: TensorOp, inputs: Sequence[Value], attrs: dict[str, Any], recorded: bool = False
    ) -> list[Value]:
        """`apply`, giving each of the op's tensors."""
        first = self.apply(op, inputs, attrs, recorded)
        if op.result_count == 1:
            return [first]
        assert first.producer is not None
        return first.producer.tensors

    def _made_on(self, value: Value, device: Place) -> Value:
        """`value`, which is on `device` or unplaced."""
        if value.tensor_type.device is device:
            return value
        made, node = self.recall((value, device)), value.producer
        if made is None:
            assert node is not None
            made = self.scopes[-1].computed[value, device] = Value(
                TensorType(value.tensor_type.shape, value.tensor_type.dtype, device)
            )
            self.append(node.op, [self._made_on(part, device) for part in node.inputs], [made], node.attrs)
        return made

    def recall(self, key: Hashable) -> Value | None:
        for scope in reversed(self.scopes):
            if key in scope.computed:
                return scope.computed[key]
        return None

    def shared(self, op: Primitive, inputs: Sequence[Value], type: Type, **attrs: object) -> Value:
        """Like `emit`, but reuses an equal node that is in scope."""
        key = (op, *inputs, *map(symbolic.freeze, attrs.values()))
        value = self.recall(key)
        if value is None:
            value = self.scopes[-1].computed[key] = self.emit(op, inputs, type, **attrs)
        return value

    def number(self, number: Number) -> Value:
        """The graph value of a plain or symbolic number."""
        if type(number) is not Sym:
            nonnegative = type(number) is int and number >= 0
            return self.shared(ins.LITERAL, (), ScalarType(type(number), nonnegative), value=number)
        if number.atom is not None:
            return number.atom
        total = None
        # In one order, so that equal polynomials are one value, however they were written.
        terms = sorted(number.terms.items(), key=lambda term: [atom.id for atom in term[0]], reverse=True)
        for factors, weight in terms:
            scale = self.number(weight)
            term, *rest = factors if weight == 1 and factors else (scale, *factors)
            for factor in rest:
                term = self.shared(ins.SCALAR, (term, factor), ScalarType(int), function="mul")
            total = (
                term
                if total is None
                else self.shared(ins.SCALAR, (total, term), ScalarType(int), function="add")
            )
        assert total is not None
        return total

    def scalar_op(self, function: str, args: Sequence[Number], kind: type) -> Sym:
        nonnegative = kind is int and _is_nonnegative(function, args)
        inputs = [self.number(arg) for arg in args]
        return Sym.of(self.shared(ins.SCALAR, inputs, ScalarType(kind, nonnegative), function=function))

    def branch(
        self, test: Bool, then: Callable[[], list[Value]], otherwise: Callable[[], list[Value]]
    ) -> list[Value]:
        """Appends a `cond`. The two functions fill its regions, and give results of the same types."""
        regions = []
        for fill in (then, otherwise):
            with self.inside(Region()) as region:
                region.results = fill()
            regions.append(region)
        results = [Value(value.type) for value in regions[0].results]
        return self.append(ins.COND, [self.number(test)], results, regions=regions).results

    def for_each(
        self,
        lists: Sequence[Value],
        count: Int,
        turn: Callable[..., list[Value]],
        carried: Sequence[Value] = (),
    ) -> list[Value]:
        """Appends a loop over lists of `count` items, last first: `turn(position, *items, *carried)` is the body."""
        initial = [self.number(count), *lists, *carried]
        with self.inside(Region(Value(_widest(value.type)) for value in initial)) as body:
            position, rests = Sym.of(body.params[0]) - 1, body.params[1 : 1 + len(lists)]
            items = [self.emit(ins.LIST_GET, [rest, self.number(0)], rest.list_type.item) for rest in rests]
            following = turn(position, *items, *body.params[1 + len(lists) :])
            rests = [self.emit(ins.LIST_POP, [rest], rest.type) for rest in rests]
            body.results = [self.number(position > 0), self.number(position), *rests, *following]
        results = [Value(value.type) for value in body.params]
        self.append(ins.LOOP, [self.number(count > 0), *initial], results, regions=[body])
        return results[1 + len(lists) :]

    def learn(self, test: Value, truth: bool) -> None:
        """Notes that `test` is `truth` in the rest of the open region."""
        self.scopes[-1].facts[test] = truth
        node = test.producer
        if node is not None and node.op is ins.SCALAR and node.inputs[0].scalar_type.kind is bool:
            function = node.attrs["function"]
            if function == "not_":
                self.learn(node.inputs[0], not truth)
            elif function == ("and_" if truth else "or_"):
                for part in node.inputs:
                    self.learn(part, truth)

    def fact(self, test: Bool) -> bool | None:
        """The truth of a plain or symbolic bool here, or None if only a run can tell."""
        if type(test) is not Sym:
            return bool(test)
        value = self.number(test)
        for scope in self.scopes:
            if value in scope.facts:
                return scope.facts[value]
        node = value.producer
        if node is not None and node.op is ins.SCALAR and node.attrs["function"] == "not_":
            inner = self.fact(Sym.of(node.inputs[0]))
            return None if inner is None else not inner
        return None

    def decide(self, test: Sym) -> bool:
        """Answers `bool(test)`. A capture overrides this to follow both paths."""
        truth = self.fact(test)
        if truth is None:
            raise symbolic.NeedsValue("branching on a number", test.atoms())
        return truth

    def lacks(self, what: str, atoms: Iterable[Value]) -> BaseException:
        """What to raise when code asks for the value of a symbolic number."""
        return symbolic.NeedsValue(what, atoms)

    def check(self, test: Bool, error: Exception | None) -> None:
        if self.fact(test) is not True:
            if error is not None and self.has_shown_symbol:
                symbolic.note_symbols(error)
            self.append(ins.CHECK, [self.number(test)], [], {"error": error})
            self.learn(self.number(test), True)


def _is_nonnegative(function: str, args: Sequence[Number]) -> bool:
    # `isinstance` takes a `Sym` for its kind.
    signs = [isinstance(a, bool) or (isinstance(a, int) and symbolic.bounds(a)[0] >= 0) for a in args]
    if function == "max":
        return any(signs)
    if function == "mod":
        return signs[1]
    return function == "abs" or (
        function in ("min", "floordiv", "select", "add", "mul", "int") and all(signs)
    )


def _widest(kind: Type) -> Type:
    return ScalarType(kind.kind) if type(kind) is ScalarType else kind
