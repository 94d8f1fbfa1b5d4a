"""Exports a function, checks the file, and compares what onnxruntime gives with eager mode."""

import numpy as np
import onnx
import onnxruntime

import oarlock as paddle
from oarlock.jit.function.structure import leaves

# Relative to the element, or to the result's typical size if that is greater, or to 1. docs/onnx.md states them.
TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "float16": 2e-3, "bfloat16": 2e-2}


def session_of(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


class Exported:
    """Callable on arrays, in the order of the inputs."""

    def __init__(self, function, specs, folder, **options):
        paddle.onnx.export(function, folder / "model", specs, **options)
        self.function, self.path = function, folder / "model.onnx"
        self.session = session_of(self.path)

    def __call__(self, *arrays):
        names = [given.name for given in self.session.get_inputs()]
        return self.session.run(None, dict(zip(names, map(np.asarray, arrays), strict=True)))

    def check(self, *arrays):
        expected = leaves(self.function(*[paddle.to_tensor(np.asarray(array)) for array in arrays]))
        for got, wanted in zip(leaves(self(*arrays)), expected, strict=True):
            assert_close(got, wanted.numpy() if isinstance(wanted, paddle.Tensor) else np.asarray(wanted))

    def op_types(self):
        def walk(graph):
            for node in graph.node:
                yield node.op_type
                for attribute in node.attribute:
                    yield from walk(attribute.g)

        return set(walk(onnx.load(self.path).graph))


def assert_close(got, wanted, tolerance=None, label=""):
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), label
    if wanted.dtype.kind != "f":
        return np.testing.assert_array_equal(got, wanted, err_msg=label)
    tolerance = tolerance or TOLERANCES[wanted.dtype.name]
    typical = max(1.0, np.percentile([0.0, *abs(wanted[np.isfinite(wanted)]).tolist()], 50, method="lower"))
    np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance * typical, err_msg=label)
