"""`decorate`, which readies models and optimisers for the level "O2"."""

from __future__ import annotations

from typing import Any

from oarlock import nn
from oarlock.eager.layers.layer import retype
from oarlock.eager.layers.loading import SavedAs
from oarlock.optimizer import LBFGS, Optimizer
from oarlock.runtime.dtypes import DType, DTypeLike, as_dtype, float16

from .casting import half_dtype, is_active, warn_inactive

_IN_FLOAT32 = (nn.BatchNorm, nn.BatchNorm1D, nn.BatchNorm2D, nn.BatchNorm3D, nn.SyncBatchNorm)
_NOT_IN_FLOAT16 = (nn.LayerNorm, nn.InstanceNorm1D, nn.InstanceNorm2D, nn.InstanceNorm3D)


def _listed(name: str, given: object, kind: type) -> list[Any]:
    items = given if isinstance(given, list) else [given]
    if not all(isinstance(item, kind) for item in items):
        raise TypeError(f"decorate: {name} must be one {kind.__name__} or a list of them")
    return items


def _layers_to_cast(models: list[nn.Layer], half: DType, excluded_layers: object) -> list[nn.Layer]:
    layers = [layer for model in models for layer in model.sublayers(include_self=True)]
    excluded = []
    for entry in excluded_layers if isinstance(excluded_layers, list | tuple) else [excluded_layers]:
        if isinstance(entry, nn.Layer):
            excluded += entry.sublayers(include_self=True)
        elif isinstance(entry, type) and issubclass(entry, nn.Layer):
            excluded += [layer for layer in layers if isinstance(layer, entry)]
        elif entry is not None:
            raise TypeError(f"decorate: excluded_layers holds layers and their classes, not {entry!r}")
    kinds = (*_IN_FLOAT32, *_NOT_IN_FLOAT16) if half is float16 else _IN_FLOAT32
    excluded += [layer for layer in layers if not layer._cast_to_low_precision]
    kept = set(map(id, excluded))
    return [layer for layer in layers if not isinstance(layer, kinds) and id(layer) not in kept]


def decorate(
    models: Any,
    optimizers: Any = None,
    level: str = "O1",
    dtype: DTypeLike = "float16",
    master_weight: bool | None = None,
    save_dtype: DTypeLike | None = None,
    master_grad: bool = False,
    excluded_layers: Any = None,
) -> Any:
    """Gives `models`, or `(models, optimizers)`. At the level "O2", it casts their parameters to `dtype` in place.

    Batch norms, `excluded_layers`, and in float16 layer and instance norms, stay in float32. Unless `master_weight`
    is False, the optimisers update a float32 copy of each parameter. `state_dict()` gives tensors of `save_dtype`.
    """
    if level not in ("O1", "O2"):
        raise ValueError(f"decorate: level must be 'O1' or 'O2', not {level!r}")
    half, result = half_dtype("decorate", dtype), models if optimizers is None else (models, optimizers)
    if level == "O1":
        return result
    if not is_active(half):
        warn_inactive("decorate")
        return result
    if master_grad:
        raise NotImplementedError(
            "decorate: master_grad=True is not supported. The level 'O1' has float32 gradients."
        )
    if save_dtype is not None and not as_dtype(save_dtype).is_floating_point:
        raise ValueError(f"decorate: save_dtype must be a floating-point dtype, not {save_dtype!r}")
    roots = _listed("models", models, nn.Layer)
    trainers = [] if optimizers is None else _listed("optimizers", optimizers, Optimizer)
    if master_weight is not False and any(isinstance(optimizer, LBFGS) for optimizer in trainers):
        raise NotImplementedError("decorate: LBFGS keeps no master weights. Use the level 'O1'.")

    for layer in _layers_to_cast(roots, half, excluded_layers):
        layer._dtype = half.label
        for tensor in layer._own_tensors():
            if tensor.dtype.is_floating_point:
                retype(tensor, half)
    for optimizer in trainers:
        optimizer._keep_master_weights(master_weight is not False)
    if save_dtype is not None:
        for model in roots:
            model.register_state_dict_hook(SavedAs(as_dtype(save_dtype)))
    return result
