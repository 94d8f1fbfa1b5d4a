"""Writes the Python that rebuilds a capture's values from what the graph computes: `r[i]` is operand `i`."""

from __future__ import annotations

import collections
import copy
import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.autograd.custom import PyLayerContext
from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.symbolic import Sym
from oarlock.runtime.roles import COMPILER_ROLES, role_of

from ...execution.interpreter import unlinked
from ..core import journal, numpy_scalars
from ..core.allocation import blank, fields_of
from ..core.tracebacks import Errors, errors
from ..core.values import (
    DICT_VIEWS,
    KEEP,
    NUMBERS,
    UNDEFINED,
    Choice,
    Opaque,
    Poison,
    SymbolicArray,
    holds_objects,
    is_constant,
    is_made_inside,
    refuse,
)
from ..outside.input_keys import InputKey
from ..outside.set_order import SetOrder
from ..outside.source import Source, is_move
from ..tensors.dynamic_list import MUTABLE, DynamicList, assembled, dynamic_in, has_container
from ..tensors.state import TensorState
from ..tensors.tracer import TensorTracer


def _items(
    form: Any,
    length: int,
    width: int,
    tensor: Callable[..., Tensor] | None,
    made: dict[int, object],
    *columns: Any,
) -> list[object]:
    """`tensor` gives each tensor from the last `width` of its cells, which are those after its sizes.

    `made` has the lists and dicts so far, by their identities.
    """

    def build(form: Any, cells: Any) -> object:
        if form[0] is Tensor:
            own = [next(cells) for _ in range(form[2] + width)]
            return own[-1] if tensor is None else tensor(*own[-width:])
        if form[0] in NUMBERS:
            return form[1](next(cells))
        if form[0] is Opaque:
            return next(cells)
        if form[0] is None:
            return form[1]
        item = assembled(form, [build(part, cells) for part in form[1]])
        return made.setdefault(next(cells), item) if form[0] in MUTABLE else item

    rows = zip(*map(unlinked, columns)) if columns else [()] * length
    return [build(form, iter(row)) for row in rows]


def _model_of(value: object) -> object:
    """As `blank`. An exception's arguments are filled in later, which a group of exceptions does not allow."""
    if isinstance(value, BaseException):
        return None if isinstance(value, BaseExceptionGroup) else type(value).__new__(type(value))
    return blank(value)


def _empty(obj: object) -> None:
    journal.write(obj, {})
    if type(obj).__dictoffset__ and type(obj) is not PyLayerContext:  # that has the tape's own attributes too
        vars(obj).clear()


@errors(Errors.ARE_BUGS)
class Reconstructor:
    def __init__(self, tracer: TensorTracer) -> None:
        self.tracer, self.builder, self.outside = tracer, tracer.builder, tracer.outside
        self.constant, self._set_order = self.outside.constant, SetOrder(self.outside)
        self.lines: list[str] = []
        self.operands: dict[Value, int] = {}
        self.tensors: list[TensorState] = []  # those that it gives as operands
        self._names: dict[int, str] = {}

    def _source(self, source: Source) -> str:
        """The expression for an outside object."""
        return source.code

    def operand(self, value: Value) -> str:
        return f"r[{self.operands.setdefault(value, len(self.operands))}]"

    def call(self, function: object, *args: str) -> str:
        return f"{self.constant(function)}({', '.join(args)})"

    def _name(self, obj: object) -> str:
        name = self._names[id(obj)] = f"o{len(self._names)}"
        self.builder.keep_alive.append(obj)
        return name

    def _named(self, obj: object, expression: str) -> str:
        name = self._name(obj)
        self.lines.append(f"{name} = {expression}")
        return name

    def _tuple(self, parts: Any) -> str:
        if dynamic := dynamic_in(parts):
            return self._dynamic_list(dynamic)
        return f"({''.join(self.of(part) + ', ' for part in parts)})"

    def _dynamic_list(self, dynamic: DynamicList, tensor: str = "None") -> str:
        self._check_form(dynamic.form)
        form, width = self.constant(dynamic.form), "4" if self.builder.hints.lineages else "2"
        made = self._by_identity if has_container(dynamic.form) else "None"
        return self.call(
            _items, form, self.of(dynamic.length), width, tensor, made, *map(self.operand, dynamic.columns)
        )

    @functools.cached_property
    def _by_identity(self) -> str:
        """The name of a dict of the containers that the recipe has made from copies."""
        return self._named(object(), "{}")

    def _check_form(self, form: object) -> None:
        self.builder.check_not_own_class(form)
        for part in form if type(form) is tuple else ():
            self._check_form(part)

    def of(self, value: Any) -> str:
        """An expression for `value`, valid after the lines written so far."""
        kind = type(value)
        if numpy_scalars.is_symbolic(value):
            return self.call(numpy_scalars.type_of(value), self.of(numpy_scalars.item(value)))
        if kind is Sym or kind is Opaque:
            return self.operand(self.builder.number(value) if kind is Sym else value.value)
        if kind is Choice:
            return f"{self._tuple(value.options)}[{self.of(value.tag)}]"
        if kind is Poison or kind is SymbolicArray:
            value._misused()
        self.builder.check_not_own_class(value)
        if kind is int and value in self.builder.addresses:
            function, obj = self.builder.addresses[value]
            return self.call(function, self.of(obj))
        if kind is InputKey:
            return self.of(value.symbolic)
        if kind is frozenset and holds_objects(value):
            return self.call(frozenset, self._tuple(tuple(value)))
        is_lasting = kind is types.FunctionType and not is_made_inside(value)
        if is_constant(value) or (is_lasting and id(value) not in self.outside.objects):
            return self.constant(value)
        if id(value) in self._names:
            return self._names[id(value)]
        if issubclass(kind, Tensor):
            return self._tensor(value)
        if id(value) in self.outside.objects:
            return self._source(self.outside.objects[id(value)])
        if issubclass(kind, tuple):
            parts = self._tuple(value)
            is_plain = kind is tuple and not dynamic_in(value)
            made = parts if is_plain else self.call(tuple.__new__, self.constant(kind), parts)
            if kind.__dictoffset__:
                made = self._named(value, made)
                self.lines.append(self.call(object.__setattr__, made, "'__dict__'", self.of(vars(value))))
            return made
        return self._object(value)

    def _object(self, value: Any) -> str:
        kind = type(value)
        if kind is slice:
            return self.call(slice, *map(self.of, (value.start, value.stop, value.step)))
        if kind is types.MethodType:
            return self.call(kind, self.of(value.__func__), self.of(value.__self__))
        if kind is functools.partial:
            parts = self.of(value.func), f"*{self.of(value.args)}", f"**{self.of(value.keywords)}"
            name = self._named(value, self.call(kind, *parts))
            self._fill_dict(f"{name}.__dict__", vars(value))
            return name
        if kind in DICT_VIEWS:
            return f"{self.of(self.outside.behind(value))}.{DICT_VIEWS[kind]}()"
        if kind is types.MappingProxyType:
            return self.call(kind, self.of(self.outside.behind(value)))
        if kind is np.ndarray:
            return self._named(value, self.call(copy.copy, self.constant(value)))
        if kind is types.FunctionType:
            return self._function(value)
        if self._start(value):
            self._fill(value)
        return self._names[id(value)]

    def _look_up(self, value: object, method: str, identity: object) -> None:
        """Puts what a dict has for this identity in the place of the copy just made, which is the default."""
        if name := self._names.get(id(value)):
            self.lines.append(f"{name} = {method}({self.of(identity)}, {name})")

    def _function(self, function: types.FunctionType) -> str:
        cells = [cell for cell in function.__closure__ or () if self._start(cell)]
        fixed = map(self.constant, (function.__code__, function.__globals__, function.__name__))
        made = map(self.of, (function.__defaults__, function.__closure__))
        name = self._named(function, self.call(types.FunctionType, *fixed, *made))
        # From Python 3.14 on, a function evaluates the annotations when they are first read.
        annotations = "__annotate__" if getattr(function, "__annotate__", None) else "__annotations__"
        for part in ("__kwdefaults__", "__qualname__", "__doc__", "__module__", annotations):
            self.lines.append(f"{name}.{part} = {self.of(getattr(function, part))}")
        for cell in cells:
            self._fill(cell)
        self._fill_dict(f"{name}.__dict__", vars(function))
        return name

    def _start(self, value: object) -> bool:
        """Makes an empty object, so that its content can refer to it; False if there is nothing to fill."""
        if id(value) in self._names or id(value) in self.outside.objects:
            return False
        model = _model_of(value)
        if model is None or role_of(type(value).__module__) in COMPILER_ROLES:
            refuse(
                f"a {type(value).__name__} that is made inside the function cannot leave it",
                "Return its content in a list, a tuple or a dict",
            )
        existing = self._existing(value, model)
        if isinstance(value, set) and (whole := self._set_order.expression(value, self.of)) is not None:
            if existing is not None or id(value) in self._names:
                refuse("a set that an operator has made is given to a hook, or held by its own member")
            self._named(value, whole)
            return False
        if existing is None:
            is_plain = type(value) in (dict, list)
            self._named(value, repr(model) if is_plain else self.call(blank, self.constant(model)))
        else:
            self.lines.append(self.call(_empty, self._named(value, existing)))
        return True

    def _existing(self, value: object, model: object) -> str | None:
        """An expression for the object that stands for `value`, if it is not this recipe's to make."""
        return None

    def _fill(self, value: Any) -> None:
        name, content = self._names[id(value)], journal.read(value)
        if isinstance(content, dict):
            self._fill_dict(name, content, type(value) is dict)
        elif type(value) is list:
            self.lines.append(f"{name} += {self._tuple(content)}")
        elif isinstance(value, set):
            changes = self.set_changes(name, value)  # which may add lines
            self.lines += changes
        else:
            self.lines.append(self.call(journal.write, name, self._tuple(tuple(content))))
        if isinstance(value, collections.defaultdict):
            self.lines.append(f"{name}.default_factory = {self.of(value.default_factory)}")
        if isinstance(value, BaseException):
            self.lines.append(f"{name}.args = {self.of(value.args)}")
            self.lines += [f"{name}.{field} = {self.of(item)}" for field, item in fields_of(value).items()]
            if value.__suppress_context__:
                self.lines.append(f"{name}.__cause__ = {self.of(value.__cause__)}")
        if type(value).__dictoffset__:
            self._fill_dict(f"{name}.__dict__", vars(value))

    def set_changes(self, name: str, own: set[object]) -> list[str]:
        return self._set_order.changes(own, name, self.of, lambda text: self._named(object(), text))

    def _fill_dict(self, name: str, content: dict[Any, Any], plain: bool = True) -> None:
        for key, item in content.items():
            self.lines.append(self.store(name, key, item, plain))

    def store(self, name: str, key: Any, item: object, plain: bool) -> str:
        if is_move(key):
            key, item = key[1], UNDEFINED
        if item is UNDEFINED and type(key) is int:  # it may be the id of an object that has gone
            return self.call(journal.put, name, self.constant(key), self.of(item))
        if plain and type(item) is not Choice and item is not UNDEFINED and item is not KEEP:
            return f"{name}[{self.of(key)}] = {self.of(item)}"
        return self.call(journal.put, name, self.of(key), self.of(item))

    def _tensor(self, tensor: Tensor) -> str:
        self.tensors.append(state := self.tracer.state(tensor))
        return self._named(tensor, self.operand(self.tracer.held(state).value))
