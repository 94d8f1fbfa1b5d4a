"""Trainable tensors, and the options that they are created with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.runtime.dtypes import DTypeLike, as_dtype
from oarlock.runtime.memory import aligned_copy
from oarlock.runtime.ops.sources import full

from ..core.dispatch import apply
from ..core.mode import settings, state, static_tracer
from ..tensor import Tensor
from . import initializers, unique_name

__all__ = ["EagerParamBase", "ParamAttr", "Parameter", "create_parameter"]


class ParamAttr:
    """How a parameter is named, initialised and trained. `learning_rate` scales the optimiser's."""

    def __init__(
        self,
        name: str | None = None,
        initializer: Callable[..., Any] | None = None,
        learning_rate: float = 1.0,
        regularizer: Any = None,
        trainable: bool = True,
        do_model_average: bool = True,
        need_clip: bool = True,
    ) -> None:
        if name is not None and not isinstance(name, str):
            raise TypeError(f"ParamAttr: name must be a string, not {name!r}")
        if name == "":
            raise ValueError("ParamAttr: name cannot be empty")
        if initializer is not None and not callable(initializer):
            raise TypeError(f"ParamAttr: {initializer!r} is not an initializer")
        if not isinstance(learning_rate, int | float):
            raise TypeError(f"ParamAttr: learning_rate must be a number, not {learning_rate!r}")
        if regularizer is not None and not callable(regularizer):
            raise TypeError(f"ParamAttr: {regularizer!r} is not a regularizer")
        self.name, self.initializer, self.learning_rate = name, initializer, learning_rate
        self.regularizer, self.trainable = regularizer, trainable
        self.do_model_average, self.need_clip = do_model_average, need_clip

    @staticmethod
    def _to_attr(arg: Any) -> Any:
        """The `ParamAttr` that a name, an initialiser or None stands for. False, for no parameter, stays."""
        if isinstance(arg, ParamAttr) or arg is False:
            return arg
        if arg is None or arg is True:
            return ParamAttr()
        if isinstance(arg, str):
            return ParamAttr(name=arg)
        if isinstance(arg, initializers.Initializer):
            return ParamAttr(initializer=arg)
        if isinstance(arg, list | tuple):
            return [ParamAttr._to_attr(item) for item in arg]
        if hasattr(arg, "_coeff"):
            return ParamAttr(regularizer=arg)
        raise TypeError(f"expected a ParamAttr, a name, an initializer, a bool or None, not {arg!r}")


class Parameter(Tensor):
    """A tensor that a layer registers when it is assigned to an attribute. It starts as a copy of `data`."""

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True, *, name: str | None = None):
        if state.tracer is not None:
            state.tracer.refuse("a parameter cannot be created inside a graph; build the layer beforehand")
        if data is None:
            data = apply(full, shape=(0,), value=0, dtype=settings.default_dtype)
        if not isinstance(data, Tensor):
            raise TypeError(f"a Parameter is made from a Tensor, not from a {type(data).__name__}")
        super().__init__(data, stop_gradient=not requires_grad)
        if type(self._data) is np.ndarray:
            self._data = aligned_copy(self._data)
        self.persistable = True
        self.name = name or unique_name.generate("_eager_param_base")
        self._set_defaults()

    @classmethod
    def from_tensor(cls, tensor: Tensor, *, name: str | None = None, trainable: bool = True) -> Parameter:
        """Paddle's older spelling of the constructor."""
        return cls(tensor, trainable, name=name)

    def _set_defaults(self) -> None:
        self.optimize_attr = {"learning_rate": 1.0}
        self.regularizer: Any = None
        self.do_model_average = self.need_clip = True
        self.is_distributed = False

    @property
    def trainable(self) -> bool:
        """The opposite of `stop_gradient`."""
        return self.stop_gradient ^ True

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        if not isinstance(trainable, bool):
            raise ValueError(f"trainable must be True or False, not {trainable!r}")
        self.stop_gradient = not trainable

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"

    def __deepcopy__(self, memo: dict[int, Any]) -> Parameter:
        twin = super().__deepcopy__(memo)
        twin.name = self.name + unique_name.generate("_deepcopy")
        return twin


EagerParamBase = Parameter


def make_parameter(
    owner: str, shape: Any, dtype: DTypeLike | None, attr: Any, is_bias: bool, default_initializer: Any
) -> Any:
    """A parameter named after `owner`, or None if `attr` is False."""
    attr = ParamAttr._to_attr(attr)
    if attr is False:
        return None
    if not isinstance(attr, ParamAttr):
        raise TypeError(f"create_parameter takes one ParamAttr, not {attr!r}")
    dims = tuple(map(_size, shape))
    dtype = settings.default_dtype if dtype is None else as_dtype(dtype)
    chosen_globally = initializers.global_choice["bias" if is_bias else "weight"]
    initializer = attr.initializer or chosen_globally or default_initializer
    if initializer is None and not is_bias:
        if not dtype.is_floating_point:
            raise TypeError(f"create_parameter: a parameter of {dtype.label} needs an initializer")
        initializer = initializers.XavierUniform()
    program = static_tracer()
    zeros = lambda: apply(full, shape=dims, value=0, dtype=dtype)
    numbered = lambda: unique_name.generate(f"{owner}.{'b' if is_bias else 'w'}")
    if program is None:
        parameter = Parameter(zeros(), attr.trainable, name=owner)
        parameter.name = unique_name.claim(attr.name) if attr.name else numbered()
    else:  # there, layers share a parameter by giving the same name
        parameter = program.parameter(attr.name or numbered(), zeros, attr.trainable)
    parameter.optimize_attr["learning_rate"] = attr.learning_rate
    parameter.regularizer, parameter.need_clip = attr.regularizer, attr.need_clip
    parameter.do_model_average = attr.do_model_average
    if initializer is not None:
        with initializers.at_startup(parameter):
            initializer(parameter, None)
    return parameter


def _size(size: Any) -> int:
    size = size._number("create_parameter") if isinstance(size, Tensor) else size
    if not isinstance(size, int | np.integer):
        raise TypeError(f"create_parameter: sizes must be integers, not {size!r}")
    if size < 0:
        raise ValueError(f"create_parameter: the size {size} is negative")
    return int(size)


def create_parameter(
    shape: Sequence[int],
    dtype: DTypeLike,
    name: str | None = None,
    attr: ParamAttr | None = None,
    is_bias: bool = False,
    default_initializer: Callable[..., Any] | None = None,
) -> Parameter:
    """A parameter that belongs to no layer yet. By default a weight is Xavier-uniform and a bias is zeros."""
    owner = unique_name.generate("create_parameter")
    attr = ParamAttr(name=name) if attr is None else attr
    return make_parameter(owner, shape, dtype, attr, is_bias, default_initializer)
