"""Runs a case on whatever `import paddle` gives, and lists what came of it."""

import numpy as np
import paddle

from .inputs import Input, generator, normal


def _label(dtype):
    return str(dtype).removeprefix("paddle.")


def _inexact(label):
    return "float" in label or "complex" in label


def _tensor(values, label):
    if label == "bfloat16":  # NumPy has no such dtype
        return paddle.to_tensor(np.asarray(values, "float32")).astype(label)
    return paddle.to_tensor(np.asarray(values).astype(label))


def _argument(item, rng, grad, tensors):
    if isinstance(item, Input):
        tensor = _tensor(item.draw(rng), item.dtype)
        tensor.stop_gradient = not (grad and _inexact(item.dtype) and not item.frozen)
        tensors.append(tensor)
        return tensor
    if type(item) in (list, tuple):
        return type(item)(_argument(part, rng, grad, tensors) for part in item)
    return item


def seed_state(layer):
    """Gives each floating-point entry of a Layer's `state_dict` values seeded by its key."""
    for key, tensor in sorted(layer.state_dict().items()):
        if _inexact(_label(tensor.dtype)):
            low, high = (0.5, 1.5) if key.endswith("variance") else (-0.5, 0.5)
            tensor.set_value(
                _tensor(generator(key).uniform(low, high, tuple(tensor.shape)), _label(tensor.dtype))
            )
    return layer


def _leaves(path, value):
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(f"{path}[{key!r}]", item)
    elif isinstance(value, list | tuple) and len(value):
        for at, item in enumerate(value):
            yield from _leaves(f"{path}[{at}]", item)
    else:
        yield path, value


def _observed(value):
    """A kind, and an array or None. The kind of a tensor is its dtype."""
    if isinstance(value, paddle.Tensor):
        label = _label(value.dtype)
        return label, np.array((value.astype("float32") if label == "bfloat16" else value).numpy())
    if isinstance(value, np.ndarray | np.generic):
        return f"numpy.{value.dtype}", np.array(value)
    for kind in (bool, int, float, complex):
        if isinstance(value, kind):
            return f"Python {kind.__name__}", np.array(kind(value))
    return "[]" if isinstance(value, list | tuple) else str(value), None


def _gradients(name, outputs, sources, again):
    """The gradients of a seeded weighting of `outputs`."""
    chosen = {
        id(out): (path, out)
        for path, out in outputs
        if isinstance(out, paddle.Tensor) and not out.stop_gradient and _inexact(_label(out.dtype))
    }.values()
    if not chosen:
        return [None] * len(sources)
    weights = [
        _tensor(normal(*out.shape, dtype=_label(out.dtype)).draw(generator(name, path)), _label(out.dtype))
        for path, out in chosen
    ]
    return paddle.grad([out for _, out in chosen], sources, weights, create_graph=again, allow_unused=True)


def observe(case, transform=lambda call: call):
    """Maps a path such as `out[1]`, `grad input 0` or `state weight` to a kind and an array.

    Inputs and state are listed only if the call changed them. `transform` wraps the case's callable.
    """
    paddle.seed(0)
    made = case.setup()
    call, layer = made if isinstance(made, tuple) else (made, made if hasattr(made, "state_dict") else None)
    if layer is not None and case.seed_state:
        seed_state(layer)
    tensors = []
    arguments = _argument(case.inputs, generator(case.name), case.grad, tensors)
    inputs = {f"input {at}": tensor for at, tensor in enumerate(tensors)}

    def state():
        return inputs | {
            f"state {key}": value for key, value in (layer.state_dict() if layer is not None else {}).items()
        }

    before = {path: _observed(tensor) for path, tensor in state().items()}
    call, seen = transform(call), {}
    for turn in range(case.calls):
        outputs = list(_leaves("out" if case.calls == 1 else f"out {turn}", call(*arguments)))
        seen |= {path: _observed(value) for path, value in outputs}
    for path, tensor in sorted(state().items()):
        kind, values = _observed(tensor)
        if path not in before or values.tobytes() != before[path][1].tobytes():
            seen[path] = kind, values

    sources = inputs | dict(sorted(layer.named_parameters()) if layer is not None else ())
    sources = {key: tensor for key, tensor in sources.items() if not tensor.stop_gradient}
    for order in range(1, case.grad + 1 if sources else 0):
        grads = _gradients(case.name, outputs, list(sources.values()), order < case.grad)
        outputs = [(f"{'grad ' * order}{key}", grad) for key, grad in zip(sources, grads)]
        seen |= {path: _observed(grad) for path, grad in outputs}
    return seen
