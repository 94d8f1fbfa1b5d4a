"""`to_static`, and the function that it makes."""

from __future__ import annotations

import copy
import functools
import inspect
import types
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from oarlock.eager.layers import Layer
from oarlock.runtime.ir.graph import Region
from oarlock.runtime.ir.printer import graph_text

from . import building
from .calling.arguments import Arguments, parameter_names
from .calling.cache import Cache
from .calling.captures import Captures, capture_with
from .calling.sharing import cache_for
from .capture.core.hints import CaptureHints
from .capture.core.values import refuse
from .capture.session import HANDLERS
from .convert.conversion import converted_text
from .execution.stats import Stats
from .marks import Inlined
from .options import BuildStrategy, InputSpec, Options
from .wording import quoted_name


@dataclass
class ConcreteProgram:
    """One capture of a function. `str()` gives its graph."""

    function: Callable[..., object]
    main_program: Region

    def __str__(self) -> str:
        return graph_text(self.main_program)


class CapturedCallable(Inlined):
    """What a captured function and a captured method have in common."""

    _function: Callable[..., object]
    _cache: Cache
    _bound: tuple[object, ...] = ()

    @property
    def _options(self) -> Options:
        return self._cache.options

    @property
    def stats(self) -> Stats:
        """Counters. `native_calls` and `host_ops` include backward passes.

        - `calls`: all calls.
        - `captures`: graphs made.
        - `eager_calls`: calls that ran the original function instead.
        - `graph_breaks`: calls that ran as several graphs, with Python between them.
        - `native_calls`: calls into machine code.
        - `host_ops`: tensor ops that Python ran one by one.
        """
        return self._cache.stats

    @property
    def code(self) -> str:
        """The function's source after conversion."""
        with building.compile_lock():
            return converted_text(self._function.__code__, self._function.__globals__)

    @property
    def concrete_program(self) -> ConcreteProgram:
        """The latest capture. Without one, it is made as for `jit.save`, from `input_spec` or the latest arguments."""
        programs = [record.program for record in self._cache.newest_first() if record.program is not None]
        return ConcreteProgram(
            self.dygraph_function, programs[0].graph if programs else self._graph_from_specs
        )

    @functools.cached_property
    def _graph_from_specs(self) -> Region:
        if (arguments := known_arguments(self)) is None:
            raise ValueError(
                f"{quoted_name(self._function)} has neither been called nor been given an input_spec"
            )
        args, kwargs = InputSpec.examples(arguments)
        with building.compile_lock():
            args = (*self._bound, *args)
            captured = capture_with(
                self._options, CaptureHints(), lambda _: None, self._function, args, kwargs
            )
        if captured.error is not None:
            raise captured.error
        assert captured.graph is not None
        return captured.graph

    def train(self) -> None:
        """Changes nothing: a captured function follows its layers' modes, and `no_grad`, as eager code does."""
        self._require_mode(True)

    def eval(self) -> None:
        """As `train`. For a Layer's method, each raises unless the layer is in that mode already, as in Paddle."""
        self._require_mode(False)

    def _require_mode(self, training: bool) -> None:
        if any(isinstance(owner, Layer) and owner.training != training for owner in self._bound):
            wanted = "train" if training else "eval"
            raise RuntimeError(
                f"{quoted_name(self._function)} is a Layer's method: call the layer's {wanted}()"
            )

    def rollback(self) -> Callable[..., Any]:
        """Stops capturing, in sublayers too, and gives the original function."""
        self._cache.is_rolled_back = True
        for owner in self._bound:
            if vars(owner).get(name := self._function.__name__) is self:
                del vars(owner)[name]
            for layer in owner.sublayers() if isinstance(owner, Layer) else ():
                if isinstance(layer.forward, CapturedCallable):
                    layer.forward.rollback()
        return self.dygraph_function


def known_arguments(function: object) -> Arguments | None:
    """The `input_spec` that `to_static` was given for a function, or else the form of its latest capture."""
    if not isinstance(function, CapturedCallable):
        return None
    forms = (record.arguments for record in function._cache.newest_first() if record.arguments is not None)
    specs, latest = function._options.input_spec, next(forms, None)
    if specs is None:
        return latest
    args, kwargs = latest or ((), {})
    covered = parameter_names(function.dygraph_function)[: len(specs)]
    return (*specs, *args[len(specs) :]), {name: spec for name, spec in kwargs.items() if name not in covered}


class StaticFunction(CapturedCallable):
    """What `to_static` returns: a function whose calls run as graphs.

    As a method, it keeps separate captures for each instance. For a Layer, these members are on `layer.forward`.

    Attributes:
        dygraph_function: The original function.

    Example:
        >>> import oarlock as paddle
        >>> double = paddle.jit.to_static(lambda x: x + x)
        >>> double(paddle.ones([2])).tolist()
        [2.0, 2.0]
        >>> double.stats
        Stats(calls=1, captures=1, eager_calls=0, native_calls=1, host_ops=0, graph_breaks=0)
        >>> print(double.concrete_program)
        graph(%0: float32[2]):
          %1: float32[2] = add(%0, %0)
          yield %1
    """

    def __init__(self, function: Callable[..., object], cache: Cache) -> None:
        functools.update_wrapper(self, function, updated=["__dict__"] if inspect.isfunction(function) else [])
        self._function = self.dygraph_function = function
        self._cache = cache
        self._instances: dict[int, Cache] = {}

    def __call__(self, *args: object, **kwargs: object) -> Any:
        return self._cache.call(self._function, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        """Those of the function, or of the callable object, as they are now."""
        if name.startswith("__") or name == "_function":
            raise AttributeError(f"a captured function has no attribute {name!r}")
        return getattr(self._function, name)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        cache = self._instances.get(id(instance))
        if cache is None:
            cache = Cache(Captures(self._options.for_method()))
            try:
                weakref.finalize(instance, self._instances.pop, id(instance), None).atexit = False
                self._instances[id(instance)] = cache
            except TypeError:  # it cannot be referred to weakly, so it shares its captures with its like
                cache = self._instances.setdefault(0, cache)
        return StaticMethod(self._function, instance, cache)

    def __deepcopy__(self, memo: dict[int, object]) -> StaticFunction:
        return StaticFunction(copy.deepcopy(self._function, memo), Cache(Captures(self._options)))

    def __reduce__(self) -> str:
        return self._function.__qualname__


class StaticMethod(CapturedCallable):
    def __init__(self, function: Callable[..., object], instance: object, cache: Cache) -> None:
        self._function, self._bound, self._cache = function, (instance,), cache
        self.__self__ = instance
        self.__wrapped__ = self.dygraph_function = types.MethodType(function, instance)

    def __call__(self, *args: object, **kwargs: object) -> Any:
        return self._cache.call(self._function, (self.__self__, *args), kwargs)

    def __eq__(self, other: object) -> bool:
        return type(other) is StaticMethod and self.dygraph_function == other.dygraph_function

    def __hash__(self) -> int:
        return hash(self.dygraph_function)

    def __getattr__(self, name: str) -> str:
        if name in ("__name__", "__qualname__"):
            return getattr(self._function, name)
        raise AttributeError(f"a captured method has no attribute {name!r}")

    def __reduce__(self) -> tuple[Callable[..., StaticMethod], tuple[object, str, Options]]:
        """A copy is bound to the copy of the instance, and captures afresh."""
        return _bind, (self.__self__, self._function.__name__, self._options)

    def __deepcopy__(self, memo: dict[int, object]) -> StaticMethod:
        return self._bound_to(copy.deepcopy(self.__self__, memo))

    def _bound_to(self, instance: object) -> StaticMethod:
        return StaticMethod(self._function, instance, Cache(Captures(self._options)))


def _bind(instance: object, name: str, options: Options) -> StaticMethod:
    function = getattr(type(instance), name)
    return StaticMethod(getattr(function, "dygraph_function", function), instance, Cache(Captures(options)))


def to_static(
    function: object = None,
    input_spec: Sequence[object] | None = None,
    build_strategy: BuildStrategy | None = None,
    backend: str | None = "CINN",
    *,
    full_graph: bool | None = None,
) -> Any:
    """Compiles a function, a method or a Layer, keeping eager mode's results, gradients and side effects.

    The first call captures a graph. Later calls check what that assumed, such as shapes and globals, and capture again
    if something differs. It also works as a decorator, with or without arguments.

    Args:
        function: What to compile. Its source must be available, as must that of the Python functions that it calls.
        input_spec: An `InputSpec` for each argument, in order. A size of None or -1 may differ between calls without
            a new capture.
        build_strategy: Paddle's `BuildStrategy`. Its switches change nothing, since every exact pass always runs.
        backend: `"reference"` runs the graph op by op on the eager kernels. None, `"native"`, `"CINN"` and `"PHI"` all
            mean machine code.
        full_graph: If true, a statement that cannot be captured raises `CaptureError`. By default it runs in Python,
            between the graphs of the statements around it.

    Returns:
        A `StaticFunction`. A Layer is returned itself, with its `forward` replaced by one.

    Example:
        >>> import oarlock as paddle
        >>> @paddle.jit.to_static(full_graph=True)
        ... def shrink(x):
        ...     while x > 1:
        ...         x = x / 2
        ...     return x
        >>> [float(shrink(paddle.to_tensor(x))) for x in (3.0, 40.0)]
        [0.75, 0.625]
        >>> shrink.stats.captures
        1
    """
    options = Options.checked(input_spec, build_strategy, backend, full_graph)

    def decorate(target: object) -> Any:
        if isinstance(target, Layer):
            target.forward = decorate(target.forward)  # type: ignore[method-assign]
            return target
        if isinstance(target, staticmethod | classmethod):
            return type(target)(decorate(target.__func__))
        if not callable(target) or isinstance(target, type):
            raise TypeError(f"to_static takes a function, a method or a Layer, not {target!r}")
        target = target.dygraph_function if isinstance(target, Inlined) else target
        if isinstance(target, types.MethodType):
            function, instance = target.__func__, target.__self__
            return StaticMethod(function, instance, cache_for(function, options.for_method(), instance))
        return StaticFunction(target, cache_for(target, options))

    return decorate if function is None else decorate(function)


def captured_afresh(function: Callable[..., object], backend: str = "native") -> StaticFunction:
    """As under `full_graph=True`, but sharing nothing with other wrappers: a check must not depend on earlier ones."""
    return StaticFunction(function, Cache(Captures(Options(backend=backend, full_graph=True))))


def _inside_a_capture(
    function: object = None,
    input_spec: object = None,
    build_strategy: object = None,
    backend: str | None = "CINN",
    *,
    full_graph: bool | None = None,
) -> object:
    """A function becomes a part of the graph as it is. A Layer has to be changed, which only Python can do."""
    Options.checked(input_spec, build_strategy, backend, full_graph)
    if not isinstance(function, types.FunctionType | types.MethodType | Inlined | None):
        refuse("`to_static` is applied to an object inside a captured function", "Apply it outside")
    return to_static if function is None else function


HANDLERS.extend([(to_static, _inside_a_capture)])
