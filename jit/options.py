"""What `to_static` can be told."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.core import placement
from oarlock.eager.core.dispatch import wrap
from oarlock.runtime.dtypes import DTypeLike, as_dtype

# Paddle's names for its own compilers all mean the native back end here.
_BACKENDS = {None: "native", "native": "native", "CINN": "native", "PHI": "native", "reference": "reference"}
_INSTEAD = {
    "debug_graphviz_path": "jit.explain",
    "sync_batch_norm": "nn.SyncBatchNorm.convert_sync_batchnorm",
}


class _Switches:
    enabled = True


switches = _Switches()


def enable_to_static(enable_to_static_bool: bool) -> None:
    """With False, every function under `to_static` runs eagerly, as a debugger needs, until this is called with True.

    Example:
        >>> import oarlock as paddle
        >>> triple = paddle.jit.to_static(lambda x: 3 * x)
        >>> paddle.jit.enable_to_static(False)
        >>> triple(paddle.ones([1])).tolist(), triple.stats.captures
        ([3.0], 0)
        >>> paddle.jit.enable_to_static(True)
    """
    if not isinstance(enable_to_static_bool, bool):
        raise TypeError(f"enable_to_static takes True or False, not {enable_to_static_bool!r}")
    switches.enabled = enable_to_static_bool


class InputSpec:
    """The type of a tensor argument. A size of None or -1 may differ from call to call."""

    def __init__(
        self,
        shape: Sequence[int | None],
        dtype: DTypeLike = "float32",
        name: str | None = None,
        stop_gradient: bool = False,
    ) -> None:
        if not isinstance(shape, list | tuple):
            raise TypeError(f"InputSpec: shape must be a list or a tuple, not {shape!r}")
        for size in shape:
            if size is not None and not (isinstance(size, int | np.integer) and size >= -1):
                raise ValueError(f"InputSpec: {size!r} in the shape {shape} is not a size, None or -1")
        self.shape = tuple(-1 if size is None else int(size) for size in shape)
        self.dtype, self.name, self.stop_gradient = as_dtype(dtype), name, stop_gradient

    @classmethod
    def from_tensor(cls, tensor: Tensor, name: str | None = None) -> InputSpec:
        return cls(tensor.shape, tensor.dtype, name or tensor.name)

    @classmethod
    def from_numpy(cls, ndarray: np.ndarray, name: str | None = None) -> InputSpec:
        return cls(ndarray.shape, ndarray.dtype, name)

    def batch(self, batch_size: int) -> InputSpec:
        """Puts a batch axis in front, in place."""
        self.shape = InputSpec([batch_size, *self.shape]).shape
        return self

    def unbatch(self) -> InputSpec:
        """Drops the first axis, in place."""
        if not self.shape:
            raise ValueError("an InputSpec without axes has no batch axis to drop")
        self.shape = self.shape[1:]
        return self

    @staticmethod
    def examples(specs: Any) -> Any:
        """`specs` with a tensor of zeros in the place of each `InputSpec`."""
        if isinstance(specs, InputSpec):
            tensor = wrap(np.zeros([2 if size < 0 else size for size in specs.shape], specs.dtype.numpy))
            tensor = placement.placed(tensor, placement.default())
            tensor.stop_gradient = specs.stop_gradient or not specs.dtype.differentiable
            return tensor
        if isinstance(specs, dict):
            return {key: InputSpec.examples(spec) for key, spec in specs.items()}
        return type(specs)(map(InputSpec.examples, specs)) if type(specs) in (list, tuple) else specs

    def _key(self) -> tuple[object, ...]:
        return self.shape, self.dtype, self.name, self.stop_gradient

    def __eq__(self, other: object) -> bool:
        return isinstance(other, InputSpec) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        return "InputSpec(shape={}, dtype={}, name={}, stop_gradient={})".format(*self._key())


@dataclasses.dataclass(slots=True)
class BuildStrategy:
    """Paddle's switches for its graph passes. One that would change a result is refused.

    The others allow a rewrite for speed or memory. Here every exact pass always runs and no other ever does, so
    they may have any value.
    """

    allow_cuda_graph_capture: bool = False
    build_cinn_pass: bool = False
    cache_runtime_context: bool = False
    enable_addto: bool = False
    enable_auto_fusion: bool = False
    enable_backward_optimizer_op_deps: bool = True
    enable_inplace: bool = True
    fuse_adamw: bool = False
    fuse_all_optimizer_ops: bool = False
    fuse_all_reduce_ops: bool = True
    fuse_bn_act_ops: bool = False
    fuse_bn_add_act_ops: bool = True
    fuse_broadcast_ops: bool = True
    fuse_dot_product_attention: bool = False
    fuse_elewise_add_act_ops: bool = False
    fuse_gemm_epilogue: bool = False
    fuse_relu_depthwise_conv: bool = False
    fuse_resunit: bool = False
    fused_attention: bool = False
    fused_feedforward: bool = False
    memory_optimize: bool | None = None
    sequential_run: bool = False
    # These cannot be turned on.
    debug_graphviz_path: str = ""
    sync_batch_norm: bool = False

    def __setattr__(self, name: str, value: object) -> None:
        if name not in self.__slots__:
            raise AttributeError(f"BuildStrategy has no switch {name!r} in oarlock")
        if value and name in _INSTEAD:
            raise NotImplementedError(f"BuildStrategy.{name} is not supported: use {_INSTEAD[name]}")
        object.__setattr__(self, name, value)


@dataclasses.dataclass(frozen=True)
class Options:
    input_spec: Sequence[object] | None = None
    backend: str = "native"
    full_graph: bool = False
    is_method: bool = False

    @staticmethod
    def checked(
        input_spec: object, build_strategy: object, backend: str | None, full_graph: bool | None
    ) -> Options:
        if input_spec is not None and not isinstance(input_spec, list | tuple):
            raise TypeError(f"input_spec must be a list or a tuple, not {input_spec!r}")
        if build_strategy is not None and not isinstance(build_strategy, BuildStrategy):
            raise TypeError(f"build_strategy must be a BuildStrategy, not {build_strategy!r}")
        if backend not in _BACKENDS:
            raise ValueError(f"backend must be one of {list(_BACKENDS)}, not {backend!r}")
        return Options(input_spec, _BACKENDS[backend], bool(full_graph))

    def for_method(self) -> Options:
        return dataclasses.replace(self, is_method=True)
