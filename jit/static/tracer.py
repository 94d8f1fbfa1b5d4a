"""The `Tracer` of static mode: every tensor function appends to one program.

As in Paddle, values do not share memory. A write changes the tensor that it is made on, and no view of it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from oarlock.eager import Tensor
from oarlock.eager.autograd.backward import unused_input
from oarlock.eager.core import views
from oarlock.eager.core.arrays import Array, array_in, value_in
from oarlock.eager.core.gaps import Gaps
from oarlock.eager.core.mode import state, static_tracer
from oarlock.eager.core.tape import BackwardRequest, Cleared
from oarlock.eager.core.tracer import Output, ProgramTracer, State
from oarlock.eager.layers.parameter import Parameter
from oarlock.runtime.ir import graph as ir
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir import symbolic
from oarlock.runtime.ir.symbolic import Int, Number, Shape, Sym, same_shape
from oarlock.runtime.ir.types import FLOAT, number_type
from oarlock.runtime.ops import movement, sources
from oarlock.runtime.ops.op import Op

from . import control, gradients, guessing, host_calls, inlining
from .builder import ProgramBuilder
from .keys import Variable
from .operations import running_call
from .values import ParameterValue, Value, at_user_line


def switch(tracer: StaticTracer | None) -> None:
    """Puts this thread in static mode, or with None in eager mode."""
    state.tracer, symbolic.active.builder = tracer, tracer.builder if tracer else None


@contextlib.contextmanager
def building(builder: ProgramBuilder, startup: ProgramBuilder | None = None) -> Iterator[StaticTracer]:
    """Appends to `builder` inside a `with` block, whatever the mode and the default program."""
    outer, current = (state.tracer, symbolic.active.builder), static_tracer()
    switch(tracer := StaticTracer(builder, startup or (current.startup if current else builder)))
    try:
        yield tracer
    finally:
        state.tracer, symbolic.active.builder = outer


def _is_real(x: Tensor) -> bool:
    return type(x._data) is not ir.Value


def _eager_only(what: str, hint: str) -> Callable[..., NoReturn]:
    def refuse(*_: object) -> NoReturn:
        raise RuntimeError(at_user_line(f"{what} works only in dynamic mode; {hint}"))

    return refuse


class StaticTracer(ProgramTracer):
    def __init__(self, builder: ProgramBuilder, startup: ProgramBuilder) -> None:
        self.builder, self.startup = builder, startup

    def value(self, x: Tensor) -> ir.Value:
        """A tensor from eager mode is a constant."""
        builder = self.builder
        if _is_real(x):
            if isinstance(x, Parameter) and x._edge is not None:
                self.refuse(
                    f"the parameter {x.name!r} was made in dynamic mode; build its layer in static mode"
                )
            with builder.log.grouped("assign_value"):
                return builder.apply(sources.constant, [], {"value": x.numpy()})
        if builder is self.startup and isinstance(x, Value) and x._variable is None and not builder.knows(x):
            return inlining.copied_value(self, x._builder, x._builder.value_of(x))  # an initial value
        return builder.value_of(x)

    def apply_all(self, op: Op, operands: Sequence[Tensor], attrs: dict[str, Any]) -> Sequence[Value]:
        inputs = [self.value(x) for x in operands]
        results = self.builder.apply_all(op, inputs, attrs, state.grad_enabled)
        return [Value._of(self.builder, result) for result in results]

    def dims(self, x: Tensor) -> Shape:
        return array_in(x).shape if _is_real(x) else value_in(x).tensor_type.shape

    def number(self, x: Tensor) -> Number:
        if _is_real(x):
            return array_in(x).item()
        value, dtype = self.value(x), x.dtype
        if dtype.is_complex:
            self.refuse("a complex number cannot be taken out of a tensor in a static program")
        loops = [scope.region.params[0].id for scope in self.builder.scopes if scope.region.params]
        if (known := guessing.contents(value, max(loops, default=0))) is not None:
            return known.flat[0]
        return Sym.of(self.builder.emit(ins.ITEM, [value], number_type(dtype)))

    def refuse(self, what: str) -> NoReturn:
        raise RuntimeError(at_user_line(what))

    def array(self, x: Tensor, what: str) -> Array:
        return super().array(x, what) if isinstance(x._data, ir.Value) else x._data

    def needs_grad(self, x: Tensor) -> bool:
        return x._edge is not None if _is_real(x) else self.value(x) in self.builder.flags.tracked

    def set_needs_grad(self, x: Tensor, wanted: bool) -> None:
        self.builder.set_needs_grad(self._key(x, "stop_gradient"), wanted)

    def is_leaf(self, x: Tensor) -> bool:
        return _is_real(x) or self.builder.place_of(self.builder.key_of(x)) in self.builder.flags.leaves

    def _key(self, x: Tensor, name: str) -> ir.Value:
        if _is_real(x):
            self.refuse(f"{name}: a static program cannot change a tensor that was made in dynamic mode")
        return self.builder.key_of(x)

    # Views and writes

    def view(self, x: Tensor, op: Op, attrs: dict[str, Any]) -> Value:
        (out,) = self.apply_all(op, [x], attrs)
        out._viewed = x, ((op, attrs),), running_call()[0]
        return out

    def gaps(self, x: Tensor) -> Gaps:
        return 0

    def is_contiguous(self, x: Tensor, else_copied: bool) -> bool:
        return True

    def copied_for_gaps(self, copy: Tensor, x: Tensor, is_reshape: bool) -> None:
        raise AssertionError("no value of a static program is strided")

    def snapshot(self, x: Tensor) -> Tensor:
        return x

    def write(self, target: Tensor, new: Tensor, name: str) -> None:
        """A view that the running function has made itself, as `x[i] = y` does, passes the write on."""
        base, steps, maker = getattr(target, "_viewed", None) or (None, (), None)
        if base is not None and maker is not None and maker is running_call()[0]:
            return self.write(base, views.scatter(base, steps, new), name)
        builder, key = self.builder, self._key(target, name)
        old = builder.keys.latest(key)
        if not same_shape(new._dims, old.type.shape):
            new = movement.reshape(new, shape=old.type.shape)
        value = self.value(new)
        with builder.log.grouped("assign_out_") if running_call()[0] is None else contextlib.nullcontext():
            if state.grad_enabled or old not in builder.flags.tracked:
                builder.assign(key, builder.apply(movement.copy, [value], {}, state.grad_enabled))
            else:
                builder.assign(key, builder.emit(ins.OVERWRITE, [old, value], old.type))

    def become(self, target: Tensor, view_of: Callable[[Tensor], Tensor]) -> None:
        key = self._key(target, "an in-place change of shape")
        if (
            key in self.builder.keys.variables
            or self.builder.log.owners[key].listing is not self.builder.log.listings[-1]
        ):
            self.refuse(
                "a variable, or a tensor from outside this block, is reshaped, cast or detached in place"
            )
        self.builder.assign(key, self.value(movement.copy(view_of(target))))

    # Gradients

    def grad(self, request: BackwardRequest) -> list[Tensor | None]:
        """As in Paddle, the user's gradients can always be differentiated again."""
        create_graph = request.create_graph or running_call()[0] is None
        found = gradients.differentiate(self, request, create_graph)
        for position, total in enumerate(found):
            if total is None and not request.allow_unused:
                raise unused_input(position)
        return list(found)

    def set_grad(self, x: Tensor, grad: Tensor | Cleared | None) -> None:
        """Each run starts without gradients, so there are none to clear."""
        if isinstance(grad, Tensor):
            self.get_grad(x)  # raises

    get_grad = _eager_only("`.grad`, and so optimizer.step(),", "use static.gradients or optimizer.minimize")
    backward = _eager_only("backward()", "use static.append_backward or optimizer.minimize")
    retain_grads = _eager_only("retain_grads()", "use static.gradients")
    register_hook = _eager_only("register_hook()", "use a PyLayer")

    def custom_function(self, layer: type, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
        return host_calls.custom_function(self, layer, args, kwargs)

    # What lasts from run to run

    def next_draw(self) -> tuple[Sym, Sym]:
        before = self.builder.random_state()
        self.builder.count_draws(1)
        return before

    def varying(self, ask: Callable[[], float]) -> Any:
        value = ir.Value(FLOAT)
        self.builder.numbers.varying[value] = lambda: float(ask())
        return Sym.of(value)

    def persistent(self, name: str, make: Callable[[], Tensor], kind: Any = None) -> Any:
        with building(self.startup, self.startup) as tracer:
            first = make()
            variable = Variable.of(name, first._dims, first.dtype, persistable=True, startup=self.startup)
            handle = variable.handle = (kind or Value)._of(self.startup, variable.value)
            handle._variable = variable
            tracer.write(handle, first.detach(), name)
        self.builder.key_of(handle)
        handle._builder = self.builder
        return handle

    def parameter(self, name: str, make: Callable[[], Tensor], trainable: bool) -> Any:
        parameter = self.persistent(name, make, ParameterValue)
        parameter._set_defaults()
        parameter.stop_gradient = not trainable
        return parameter

    def initializing(self, x: Tensor) -> contextlib.AbstractContextManager[object]:
        variable = getattr(x, "_variable", None)
        return contextlib.nullcontext() if variable is None else building(variable.startup, variable.startup)

    def scan(
        self, count: Int, turn: Callable[[Int, State], tuple[Output, State]], state: State
    ) -> tuple[Output, State]:
        return control.scan(self, count, turn, state)

    def in_both_phases(self, compute: Callable[[bool], Tensor]) -> Tensor:
        builder = self.builder
        inference = self.value(compute(False))
        with builder.training_writes():
            trained = compute(True)
        builder.for_test[self.value(trained)] = inference
        builder.log.unlisted.add(inference)
        return trained
