"""The tensors of a static program, as the user holds them."""

from __future__ import annotations

import linecache
import sys
from collections.abc import Callable, Hashable
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.core.arrays import value_in
from oarlock.eager.core.base import ShapeList
from oarlock.eager.core.mode import static_tracer
from oarlock.eager.core.origin import user_location
from oarlock.eager.core.views import Steps
from oarlock.eager.functions.creation import to_tensor
from oarlock.eager.layers import unique_name
from oarlock.eager.layers.parameter import Parameter
from oarlock.runtime.dtypes import DType
from oarlock.runtime.ir import graph as ir
from oarlock.runtime.ir.symbolic import Shape, Sym
from oarlock.runtime.roles import is_library

from .operations import Operation, declared_shape
from .scope import DenseTensor, Scope, global_scope

if TYPE_CHECKING:
    from .builder import ProgramBuilder
from .keys import Variable


def at_user_line(message: str) -> str:
    location = user_location()
    if location is None:
        return message
    return f"{message}.\n  {location}:  {linecache.getline(location.file, location.line).strip()}"


def _asked_by_library() -> bool:
    """Tensor functions compute with open sizes, where the user sees Paddle's -1."""
    return is_library(sys._getframe(2).f_globals.get("__name__"))


def _for_library_only(name: str, hint: str) -> Callable[[Value], Any]:
    def method(self: Value) -> object:
        if not _asked_by_library():
            raise TypeError(at_user_line(f"{name}() needs a value that exists only in a run; {hint}"))
        return getattr(Tensor, f"__{name}__")(self)

    return method


class Value(Tensor):
    """A tensor of a static program. It has a type, and numbers only in `Executor.run`."""

    _builder: ProgramBuilder
    _variable: Variable | None = None  # set if any program may use it
    # What it is a view of, by which steps, and the call that made it.
    _viewed: tuple[Tensor, Steps, FrameType | None] | None = None

    def __init__(self) -> None:
        raise TypeError("a Value comes from static.data or from an operation")

    @classmethod
    def _of(cls, builder: ProgramBuilder, value: ir.Value) -> Self:
        handle = object.__new__(cls)
        handle._builder, handle._data = builder, value
        return handle

    def _home(self) -> tuple[ProgramBuilder, ir.Value]:
        """The program being built if it has this tensor, else the one that made it; and the key there."""
        tracer = static_tracer()
        builder = tracer.builder if tracer is not None and tracer.builder.knows(self) else self._builder
        return builder, builder.keys.own(value_in(self))

    @property
    def _latest(self) -> ir.Value:
        builder, key = self._home()
        return builder.keys.latest(key)

    @property
    def _dims(self) -> Shape:
        return self._latest.tensor_type.shape

    @property
    def shape(self) -> list[int]:
        """With -1 for each size that only a run can tell."""
        return ShapeList(self._dims if _asked_by_library() else declared_shape(self._latest.tensor_type))

    @property
    def dtype(self) -> DType:
        return self._latest.tensor_type.dtype

    @property
    def size(self) -> Any:
        """The number of elements; a Value, if only a run can tell."""
        count = super().size
        return self.numel() if type(count) is Sym and not _asked_by_library() else count

    @property
    def name(self) -> str:
        builder, key = self._home()
        return builder.keys.name_of(key)

    @name.setter
    def name(self, name: str) -> None:
        builder, key = self._home()
        if key in builder.keys.variables:
            builder.keys.variables[key].name = name
        else:
            builder.keys.names[key] = name
        builder.compiled.clear()

    @property
    def persistable(self) -> bool:
        """Whether the scope keeps its numbers from run to run."""
        builder, key = self._home()
        return (
            builder.keys.variables[key].persistable
            if key in builder.keys.variables
            else key in builder.keys.stored
        )

    @persistable.setter
    def persistable(self, persistable: bool) -> None:
        builder, key = self._home()
        if key in builder.keys.variables:
            builder.keys.variables[key].persistable = bool(persistable)
        else:
            (builder.keys.stored.add if persistable else builder.keys.stored.discard)(key)
        builder.compiled.clear()

    @property
    def stop_gradient(self) -> bool:
        """Setting it stops the gradient for every use of this value, earlier ones too."""
        builder, key = self._home()
        return builder.keys.latest(key) not in builder.flags.tracked

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        builder, key = self._home()
        builder.set_needs_grad(key, not stop)
        if self._variable is not None:
            self._variable.needs_grad = not stop

    @property
    def is_leaf(self) -> bool:
        builder, key = self._home()
        return self.stop_gradient or builder.place_of(key) in builder.flags.leaves

    @property
    def is_parameter(self) -> bool:
        return isinstance(self, Parameter)

    @property
    def block(self) -> Any:  # type: ignore[override]
        """The block that defines it."""
        return self.get_defining_op().get_parent_block()

    def get_defining_op(self) -> Operation:
        """The operation that gives it."""
        builder, key = self._home()
        value = (
            key
            if key in builder.keys.variables and builder.keys.variables[key].startup
            else builder.keys.latest(key)
        )
        builder.log.exposed.add(value)
        return builder.log.owners[value]

    def all_used_ops(self) -> list[Operation]:
        """The operations that take it."""
        builder, value = self._home()[0], self._latest
        listed = builder.log.listings[0].walk()
        return [op for op in listed if value in op.tensor_operands() or value in op.attribute_operands]

    def use_empty(self) -> bool:
        """Whether no operation takes it."""
        return not self.all_used_ops()

    def _identity(self) -> Hashable:
        builder = self._builder
        return self._variable or (builder, builder.keys.latest(builder.keys.own(value_in(self))))

    def is_same(self, other: Value) -> bool:
        """Whether the two stand for one value of one program. `==` compares elements."""
        return isinstance(other, Value) and self._identity() == other._identity()

    def get_value(self, scope: Scope | None = None) -> DenseTensor:
        """What the scope holds under this name."""
        return (scope or global_scope()).held(self.name)

    def set_value(self, value: Any, scope: Scope | None = None) -> None:
        """Sets a persistable variable in the scope. Before its startup program has run, sets what it starts as."""
        scope, variable, tracer = scope or global_scope(), self._variable, static_tracer()
        if not self.persistable:
            return super().set_value(value)
        if variable is not None and not variable.is_started and tracer is None:
            scope.held(self.name)  # or the startup program would undo this
        elif variable is not None and not variable.is_started and tracer is not None:
            with tracer.initializing(self):
                super().set_value(to_tensor(np.array(value)) if isinstance(value, DenseTensor) else value)
            if isinstance(value, Value) or scope.find_var(self.name) is None:
                return
        if isinstance(value, Value) and not value.persistable:
            raise ValueError(
                at_user_line("set_value acts at once, and takes an array; assign() acts in each run")
            )
        numbers = value.get_value(scope) if isinstance(value, Value) else value
        scope.load({self.name: (self._latest.tensor_type, numbers)})

    def item(self, *args: int) -> Any:
        """As in Paddle, the element stays a Value."""
        if _asked_by_library():
            return super().item(*args)
        return (self.flatten()[args[0]] if len(args) == 1 else self[args]).reshape([])

    def _memory(self, what: str) -> NoReturn:
        raise RuntimeError(
            at_user_line(f"{what} needs numbers, which a static program has only in Executor.run; fetch them")
        )

    __bool__ = _for_library_only("bool", "use static.nn.cond or static.nn.while_loop")
    __int__ = _for_library_only("int", "use astype, or fetch it")
    __float__ = _for_library_only("float", "use astype, or fetch it")
    __index__ = _for_library_only("index", "use static.nn.while_loop, or fetch it")

    def __repr__(self) -> str:
        builder, key = self._home()
        kind = builder.keys.latest(key).tensor_type
        return (
            f"Value(name={self.name}, define_op_name={builder.log.owners[key].name()}, "
            f"dtype={kind.dtype.label}{declared_shape(kind)}, stop_gradient={self.stop_gradient})"
        )

    def __format__(self, format_spec: str) -> str:
        return format(repr(self), format_spec)

    def __deepcopy__(self, memo: dict[int, object]) -> Any:
        tracer = static_tracer()
        if self._variable is None or tracer is None:
            return self
        name = self.name + unique_name.generate("_deepcopy")
        twin = memo[id(self)] = tracer.persistent(name, self.clone, type(self))
        own = ("_builder", "_data", "_variable")
        for key, item in vars(self).items():
            if key not in own:
                vars(twin)[key] = dict(item) if type(item) is dict else item
        twin.stop_gradient = self.stop_gradient
        return twin


class ParameterValue(Value, Parameter):
    """A parameter of a static program."""
