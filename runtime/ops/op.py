"""The record that declares an op. It names no device. Eager mode, capture, fusion and the tests all read it."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial, wraps
from typing import Any, Protocol, Self, TypeVar

from ..devices import Array, Place
from ..dtypes import DType
from ..ir.graph import Node
from ..ir.primitive import Effect, TensorOp
from ..ir.symbolic import Number, Shape
from ..ir.types import TensorType
from ..plan.complex_formulas import ComplexFormula
from ..plan.loops import CustomStep, Fused, Fusible
from ..plan.plan import Plan
from ..plan.registers import Formula
from ..plan.views import View
from .samples import Sample


class Operand(Protocol):
    """A tensor, real or symbolic: all that a gradient rule or a composite may use of one, besides ops.

    The members with an underscore are private on the public `Tensor`, which implements this.
    """

    @property
    def dtype(self) -> DType: ...

    @property
    def _dims(self) -> Shape:
        """The shape as a tuple."""

    def _has_shape(self, shape: Shape, /) -> bool: ...

    def _apply(self, op: Op, /, *operands: Self, **attrs: object) -> Self:
        """Runs or records `op`."""

    def _apply_all(self, op: Op, /, *operands: Self, **attrs: object) -> Sequence[Self]:
        """The same for an op with several results."""

    def _make(self, op: Op, attrs: dict[str, object], /) -> Self:
        """Applies an op without operands, on this tensor's device."""

    def _scalar(self, value: Number, /) -> Self:
        """A number as a 0-d tensor of this dtype."""

    def __add__(self, other: Self | Number, /) -> Self: ...

    def __sub__(self, other: Self | Number, /) -> Self: ...

    def __mul__(self, other: Self | Number, /) -> Self: ...

    def __truediv__(self, other: Self | Number, /) -> Self: ...

    def __lt__(self, other: Self | Number, /) -> Self: ...

    def __le__(self, other: Self | Number, /) -> Self: ...

    def __gt__(self, other: Self | Number, /) -> Self: ...

    def __ge__(self, other: Self | Number, /) -> Self: ...

    def __radd__(self, other: Number, /) -> Self: ...

    def __rsub__(self, other: Number, /) -> Self: ...

    def __rmul__(self, other: Number, /) -> Self: ...

    def __and__(self, other: Self, /) -> Self: ...

    def __or__(self, other: Self, /) -> Self: ...

    def __eq__(self, other: object, /) -> Self: ...  # type: ignore[override]  # elementwise, as in NumPy

    def __neg__(self) -> Self: ...

    def __invert__(self) -> Self: ...


OperandT = TypeVar("OperandT", bound=Operand)
Rule = Callable[..., Operand]


class Composite(Protocol):
    def __call__(self, *operands: OperandT, **attrs: object) -> OperandT: ...


Item = TypeVar("Item")

REGISTRY: dict[str, Op] = {}


class Batching(enum.Enum):
    """The ways in which an op can take many examples at once without a rule of its own."""

    ELEMENTWISE = enum.auto()  # its operands broadcast
    # The attributes `axis`, `axes`, `perm`, `shape` and `window` name all that it does, and other axes pass through.
    AXES = enum.auto()
    LEADING = enum.auto()  # it works on the last axes, and takes any others before them
    IMAGES = enum.auto()  # the first axis of each operand and of the result is a batch already
    EXPANDED = enum.auto()  # a composite is batched op by op


BatchRule = Callable[..., "Operand | None"]


class Op(TensorOp):
    """A tensor op. Tensors go by position, attributes by keyword.

    infer: the result's type from the operands' types; raises for operands that do not fit. Its positional
        parameters name the operands. Sizes may be symbolic: check them with `require`.
    kernel: `(xp, *arrays, **attrs)`, with `xp` NumPy or a module like it. It returns a new array, unless
        the op `shares` the memory of its first operand.
    emit: `(b, *registers)`, the formula for one element, if the op fuses. `cost` is its rough instruction count.
        Its keyword-only parameters receive those attributes.
    emit_complex: the same where an operand or the result is complex, and so a `Pair` of registers. Without it, complex
        numbers are left to `kernel`.
    plan: `(plan, out, *views, **attrs)`, for an op that does not fuse, its work as loops and copies, which every
        device has. An op that needs kernels of its own has an entry in each back end's `KERNELS` instead.
    view: `(view, **attrs)`, for an op that only looks at its operand's memory in another way.
    exact: `kernel` gives the same bits as native code, and eager mode may use it. Otherwise eager mode runs
        the native code, and `kernel` is left with the dtypes that have none.
    expand: for a composite that keeps its name and has a gradient rule of its own, its definition in ops. If it
        `shares`, eager mode runs `kernel` instead.
    vjp: a rule for each operand, or None where there is no gradient; one rule if the operands are `*args`.
        A rule's parameters choose what it receives, and the tape keeps only that: `grad`, `out`, an operand,
        `<operand>_shape`, `<operand>_dtype`, an attribute, and for `*args` ops `index` and `shapes`.
        A result that is broadcast against its operand is summed down afterwards.
    rule_attrs: `(shapes, **attrs)`, the attributes that the rules get instead, for work that they would all repeat.
    holomorphic: on complex numbers, the gradient is the rule's result with the derivative conjugated.
    bilinear: each gradient stays connected to its own operand, so a second derivative is zeros, not None.
    linear: it is linear in all the operands that have a gradient rule, taken together.
    jvp: `(tangents, *operands, **attrs)`, with None for an operand that does not move. Few need it: the tangent of a
        linear or bilinear op is the op itself on the tangents, that of an elementwise op is its `vjp` on them, and any
        other is the transpose of the `vjp`.
    batch: how `vmap` runs it: a `Batching`, which is elementwise by default if it has `emit`; or a rule
        `(*examples, **attrs)` over `batching.Examples`, whose result has the examples along its first axis. Each must
        get the bits that it would get alone. Without a rule, or if that gives None, a loop takes them one by one.
    checked: `kernel` fails by itself wherever `infer` would, so eager mode calls `infer` only to explain.
    fault: the exception that a fault in native code stands for. With `faults_on_integers`, floats cause none.
    portable: `kernel` may be given CuPy, for what has no generated code; by default, if it has `emit` or `view`.
        Otherwise a GPU's operands visit the host.
    destination: `(**attrs)`, the device of the result, for an op that moves its operand there.
    effect: running it is seen outside the process, so it runs exactly once and in its place. It has only a
        `kernel`: that keeps it out of native stretches, whose ops may be merged, moved and run again.
    """

    def __init__(
        self,
        name: str,
        *,
        infer: Callable[..., TensorType],
        samples: Sequence[Sample],
        kernel: Callable[..., Any] | None = None,
        emit: Callable[..., Any] | None = None,
        emit_complex: ComplexFormula | None = None,
        cost: int = 1,
        plan: Callable[..., None] | None = None,
        view: Callable[..., View | None] | None = None,
        shares: bool = False,
        exact: bool = True,
        expand: Callable[..., Any] | None = None,
        vjp: Rule | Sequence[Rule | None] | None = None,
        rule_attrs: Callable[..., dict[str, object]] | None = None,
        holomorphic: bool = False,
        bilinear: bool = False,
        linear: bool = False,
        jvp: Callable[..., Any] | None = None,
        batch: Batching | BatchRule | None = None,
        checked: bool = False,
        fault: Callable[..., Exception] | None = None,
        faults_on_integers: bool = False,
        effect: bool = False,
        portable: bool | None = None,
        destination: Callable[..., Place] | None = None,
    ) -> None:
        if effect and (emit or plan or view or expand or not exact):
            raise ValueError(f"{name!r} is an effect, so it can have nothing but a kernel")
        self._declare(name)
        self.name, self.infer, self.samples, self.kernel = name, infer, samples, kernel
        self.emit: Formula | None = emit or emit_complex
        self.emit_complex = emit_complex
        self._formula_attrs = inspect.getfullargspec(emit).kwonlyargs if emit else []
        self.expand: Composite | None = expand
        self.cost, self.view, self.fault = cost, view, fault
        self.plan = plan or (partial(_plan_elementwise, self) if self.emit else None)
        self.holomorphic, self.bilinear, self.effect = holomorphic, bilinear, effect
        self.shares, self.exact, self.checked = shares, exact, checked
        self.destination, self.rule_attrs = destination, rule_attrs
        self.linear, self.jvp, self.faults_on_integers = linear, jvp, faults_on_integers
        self.batch = batch or (Batching.ELEMENTWISE if self.emit else None)
        if effect:
            self.effects |= Effect.EXTERNAL
        if fault:
            self.effects |= Effect.RAISES
        self.portable = bool(emit or view) if portable is None else portable

        parameters = inspect.signature(infer).parameters.values()
        self.operands = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        self._variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters)
        rules = [vjp] if callable(vjp) else vjp or ()
        self.differentiable = any(rules)
        self._rules = tuple(rule and BoundRule(rule, self.operands, self.result_count) for rule in rules)
        self.needs_dtypes = any(rule.needs_dtypes for rule in self._rules if rule)

    def _declare(self, name: str) -> None:
        if name in REGISTRY:
            raise ValueError(f"an op named {name!r} is already declared")
        REGISTRY[name] = self

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def __call__(self, *operands: OperandT, **attrs: object) -> OperandT:
        """Runs or records the op. An op without operands is applied through a tensor: see `like`."""
        return operands[0]._apply(self, *operands, **attrs)

    def like(self, model: OperandT, **attrs: object) -> OperandT:
        """Applies an op without operands, in the mode and on the device of `model`."""
        return model._make(self, attrs)

    @property
    def formula(self) -> Formula:
        """`emit`, for an op that is known to fuse."""
        assert self.emit is not None, f"{self.name} has no formula for one element"
        return self.emit

    def in_loop(self, attrs: Mapping[str, object]) -> Fusible:
        """The step of a fused loop that computes the op with these attributes."""
        chosen = tuple((name, attrs[name]) for name in self._formula_attrs)
        return _with_attributes(self, chosen) if chosen else self

    def rule(self, index: int) -> BoundRule | None:
        return self._rules[0 if self._variadic else index] if self._rules else None

    def gradient_rules(self, count: int, result: DType | None) -> Sequence[BoundRule | None]:
        """For each of `count` operands, the rule that takes the gradient of a result of this dtype to it, if any.

        This alone decides what needs a gradient, in every mode: a result does if it is made while gradients are
        enabled, and an operand that has a rule here does. It is empty if none has. None stands for any dtype.
        """
        if result is not None and not result.differentiable:
            return ()
        return self._rules * count if self._variadic else self._rules

    def gradient_operands(self, operands: Sequence[Item], result: DType | None) -> list[Item]:
        """Those that have one of the `gradient_rules`."""
        return [x for x, rule in zip(operands, self.gradient_rules(len(operands), result)) if rule]


class PrivateOp(Op):
    """One that is made on demand, to be run at once. No graph or file names it."""

    def _declare(self, name: str) -> None:
        pass


class MultiOp(Op):
    """An op with several results, such as a factorisation. Apply it with `all`.

    `infer` and `kernel` give a tuple. A gradient rule takes the tuples `grads` and `outs` in the place of `grad` and
    `out`. It runs if a gradient has reached any result, and is given zeros for the others.
    """

    def __init__(
        self,
        name: str,
        *,
        results: int,
        infer: Callable[..., tuple[TensorType, ...]],
        kernel: Callable[..., tuple[Array, ...]],
        samples: Sequence[Sample],
        exact: bool = True,
        fault: Callable[..., Exception] | None = None,
        vjp: Rule | Sequence[Rule | None] | None = None,
        batch: Batching | None = None,
    ) -> None:
        self.result_count, self._infer_all = results, infer

        @wraps(infer)
        def infer_one(*operands: TensorType, **attrs: object) -> TensorType:
            raise AssertionError(f"{name} has {results} results")

        super().__init__(
            name,
            infer=infer_one,
            kernel=kernel,
            samples=samples,
            exact=exact,
            fault=fault,
            vjp=vjp,
            batch=batch,
        )

    def infer_all(self, *operands: TensorType, **attrs: object) -> tuple[TensorType, ...]:
        return self._infer_all(*operands, **attrs)

    def all(self, *operands: OperandT, **attrs: object) -> Sequence[OperandT]:
        """Runs or records the op."""
        return operands[0]._apply_all(self, *operands, **attrs)


def op_of(node: Node) -> Op:
    """The op of a node that is known not to be an instruction."""
    assert isinstance(node.op, Op), f"{node.op.name} is not a tensor op"
    return node.op


class BoundRule:
    """A gradient rule, wired to what the tape keeps. `reads` are positions in that: the operands, then the results.

    Those of the results count from the end.
    """

    def __init__(self, rule: Rule, operands: list[str], results: int) -> None:
        sources = {"index": "index", "shapes": "shapes"}
        if results == 1:
            sources |= {"grad": "grad", "out": "kept[-1]"}
        else:
            sources |= {"grads": "grad", "outs": f"kept[-{results}:]"}
        for at, name in enumerate(operands):
            sources |= {
                name: f"kept[{at}]",
                f"{name}_shape": f"shapes[{at}]",
                f"{name}_dtype": f"dtypes[{at}]",
            }
        self.names = list(inspect.signature(rule).parameters)
        self.reads = [at for at, name in enumerate(operands) if name in self.names]
        if "out" in self.names or "outs" in self.names:
            self.reads += range(-results, 0)
        self.needs_dtypes = any(f"{name}_dtype" in self.names for name in operands)
        arguments = ", ".join(sources.get(name, f"attrs[{name!r}]") for name in self.names)
        self.call = eval(
            f"lambda grad, index, kept, shapes, dtypes, attrs: rule({arguments})",
            {"rule": rule, "__name__": __name__},
        )


@cache
def _with_attributes(op: Op, attrs: tuple[tuple[str, object], ...]) -> CustomStep:
    """One object for equal attributes, so that equal loops share a kernel."""
    return CustomStep(partial(op.formula, **dict(attrs)), op.cost)


def _plan_elementwise(op: Op, plan: Plan, out: View, *views: View, **attrs: object) -> None:
    fused = Fused(out.shape)
    fused.stores.append(
        (fused.apply(op.in_loop(attrs), [fused.load(view) for view in views], out.dtype), out)
    )
    plan.loop(fused)
