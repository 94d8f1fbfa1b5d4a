"""Every op, on each of its samples, in each dtype that its shape rule accepts."""

import functools
import importlib
import math
import pkgutil
import zlib
from dataclasses import dataclass

import numpy as np

import oarlock
from oarlock.eager.core.dispatch import apply_all
from oarlock.runtime import ops
from oarlock.runtime.dtypes import as_dtype
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.ops.op import REGISTRY, Op

for module in pkgutil.walk_packages(ops.__path__, f"{ops.__name__}."):
    importlib.import_module(module.name)

OPS = [REGISTRY[name] for name in sorted(REGISTRY)]
INEXACT = ("float32", "float64", "float16", "bfloat16", "complex64", "complex128")
DTYPES = (*INEXACT, "int64", "int32", "int16", "int8", "uint8", "bool")
# Each of these costs a kernel for each sample, so they get only the first sample and the last, the extremes.
_SPOT_CHECKED = ("int32", "int16", "int8", "uint8")


def apply(op, /, *operands, **attrs):
    """The op's result. The factors of each matrix are laid end to end, so that the same tests serve every op."""
    results = apply_all(op, *operands, **attrs)
    if len(results) == 1:
        return results[0]
    x = operands[0]
    return oarlock.concat([result.astype(x.dtype).flatten(x.ndim - 2) for result in results], -1)


@dataclass(frozen=True)
class OpCase:
    """`case.call(*case.inputs())` applies the op, eagerly or under capture."""

    op: Op
    number: int
    dtype: str

    def __str__(self):
        return f"{self.op.name}-{self.dtype}-{self.number}"

    @property
    def sample(self):
        return self.op.samples[self.number]

    def rng(self):
        return np.random.default_rng(zlib.crc32(str(self).encode()))

    def arrays(self):
        rng = self.rng()
        return [np.asarray(make(rng, as_dtype(self.dtype).numpy)) for make in self.sample.makers]

    def result_type(self):
        types = [TensorType(array.shape, as_dtype(array.dtype)) for array in self.arrays()]
        results = self.op.infer_all(*types, **self.sample.attrs)
        if len(results) == 1:
            return results[0]
        lead = types[0].shape[:-2]
        return TensorType((*lead, sum(math.prod(t.shape[len(lead) :]) for t in results)), types[0].dtype)

    def inputs(self):
        return [oarlock.to_tensor(array) for array in self.arrays()]

    def strided_inputs(self):
        """The same values with gaps between them, the axes in reverse order and the last one backwards."""
        return [strided(array) for array in self.arrays()]

    def call(self, *inputs):
        return apply(self.op, *inputs, **self.sample.attrs)


def spread_out(array):
    """A dense tensor in which `view_of_spread` finds these values."""
    return oarlock.to_tensor(np.repeat(array[..., ::-1], 2, axis=0).T.copy() if array.ndim else array)


def view_of_spread(x):
    return x.transpose(list(range(x.ndim))[::-1])[::2][..., ::-1] if x.ndim else x


def strided(array):
    if not array.ndim:
        return oarlock.to_tensor(np.stack([array, array]))[1]
    return view_of_spread(spread_out(array))


@functools.cache
def _cases_of(op):
    cases = []
    for number in range(len(op.samples)):
        seen = set()  # a sample of fixed values is the same case in every dtype
        for dtype in DTYPES:
            case = OpCase(op, number, dtype)
            if dtype in _SPOT_CHECKED and 0 < number < len(op.samples) - 1:
                continue
            try:
                case.result_type()
            except TypeError:
                continue
            if (key := tuple(array.dtype for array in case.arrays())) not in seen:
                seen.add(key)
                cases.append(case)
    return cases


def op_cases(dtypes=DTYPES, differentiable=False, ops=OPS):
    """With `differentiable`, only the cases at which finite differences mean something."""
    return [
        case
        for op in ops
        for case in _cases_of(op)
        if case.dtype in dtypes
        and (
            not differentiable
            or (op.differentiable and case.sample.differentiable and case.result_type().dtype.differentiable)
        )
    ]
