"""Every op converts, on each of its samples and in each dtype, or is refused by name.

All the cases of an op share one model. It is exported with fixed sizes, and again with every size left open.
"""

import contextlib
import re
from pathlib import Path

import numpy as np
import pytest
from onnx_runs import TOLERANCES, Exported, assert_close
from op_table import OPS, op_cases

import oarlock as paddle
from oarlock.eager.core.dispatch import apply_all
from oarlock.jit import ExportError
from oarlock.jit.formats import vocabulary
from oarlock.jit.formats.lowering import numbers
from oarlock.jit.formats.onnx import model
from oarlock.jit.formats.onnx.writer import COMPLEX_CONVERSIONS, CONVERSIONS
from oarlock.runtime.ir import symbolic
from oarlock.runtime.ops import complex_parts
from oarlock.static import InputSpec

REFUSED = [op.name for op in OPS if op not in CONVERSIONS | COMPLEX_CONVERSIONS and not op.expand]
# onnxruntime's own kernels do not spread a NaN as far as eager mode does. The manual says so.
LOSE_NANS = ("pool_max", "log_softmax")
CONVERTED = [op for op in OPS if (op in CONVERSIONS or op.expand) and op not in complex_parts.VIEWS]


def is_real(case):
    return "complex" not in case.dtype and not case.result_type().dtype.is_complex


def expected_of(case):
    """None where eager mode raises, as for an integer division by zero."""
    with contextlib.suppress(ZeroDivisionError):
        return portable(case.call(*case.inputs())).numpy()


def portable(x):
    """NumPy's side of onnxruntime has no bfloat16, so it crosses as float32."""
    return x.astype("float32") if x.dtype is paddle.bfloat16 else x


def run_cases(cases, folder, open_sizes, **options):
    def function(inputs):
        operands = [
            [x.astype(array.dtype) for x, array in zip(xs, given)] for xs, given in zip(inputs, arrays)
        ]
        return [portable(case.call(*xs)) for case, xs in zip(cases, operands)]

    arrays = [case.arrays() for case in cases]
    fed = [[portable(paddle.to_tensor(array)).numpy() for array in given] for given in arrays]
    specs = [[InputSpec([None] * x.ndim if open_sizes else x.shape, x.dtype) for x in given] for given in fed]
    return Exported(function, [specs], folder, **options)(*[x for given in fed for x in given])


def compare(cases, folder, open_sizes=False, **options):
    expected = {case: result for case in cases if (result := expected_of(case)) is not None}
    assert expected
    for (case, wanted), got in zip(
        expected.items(), run_cases(list(expected), folder, open_sizes, **options)
    ):
        if case.op.name in LOSE_NANS:
            got = np.where(np.isnan(wanted), wanted, got)
        assert_close(got, wanted, TOLERANCES.get(case.dtype), str(case))


@pytest.mark.parametrize("op", CONVERTED, ids=lambda op: op.name)
def test_op_agrees_with_eager_mode(op, tmp_path):
    cases = list(filter(is_real, op_cases(ops=[op])))
    compare(cases, tmp_path)
    widest = [case for case in cases if case.dtype == cases[0].dtype]
    compare(widest, tmp_path, open_sizes=True, opset_version=model.OPSETS[-1])


@pytest.mark.parametrize("open_sizes", [False, True])
@pytest.mark.parametrize(
    "op",
    [op for op in (*COMPLEX_CONVERSIONS, *complex_parts.VIEWS) if op.name not in ("constant", "full")],
    ids=lambda op: op.name,
)
def test_op_agrees_on_complex_numbers(op, open_sizes, tmp_path):
    """They cross the model's ends as pairs. Infinities and NaN are left out, as their parts are not specified."""
    is_finite = lambda case: all(np.isfinite(x).all() and (abs(x * 1.0) < 1e30).all() for x in case.arrays())
    cases = [case for case in op_cases(ops=[op]) if not is_real(case) and is_finite(case)]
    as_pairs = lambda x: paddle.as_real(x) if x.is_complex() else portable(x)
    kinds = [[x.dtype for x in case.inputs()] for case in cases]

    def function(inputs):
        restored = lambda x, dtype: paddle.as_complex(x) if dtype.is_complex else x.astype(dtype)
        return [as_pairs(case.call(*map(restored, xs, kind))) for case, xs, kind in zip(cases, inputs, kinds)]

    def spec(x):
        sizes = [None] * x.ndim if open_sizes else x.shape
        return InputSpec([*sizes, 2] if x.is_complex() else list(sizes), as_pairs(x).dtype)

    model = Exported(function, [[list(map(spec, case.inputs())) for case in cases]], tmp_path)
    results = model(*[as_pairs(x).numpy() for case in cases for x in case.inputs()])
    for case, got in zip(cases, results, strict=True):
        assert_close(got, as_pairs(case.call(*case.inputs())).numpy(), None, str(case))


@pytest.mark.parametrize("op", [op for op in OPS if op.name in REFUSED], ids=lambda op: op.name)
def test_op_is_refused_by_name_at_the_users_line(op, tmp_path):
    case = op_cases(ops=[op])[0]

    def function(*operands):
        return apply_all(op, *operands, **case.sample.attrs)

    with pytest.raises(ExportError, match=f"`{op.name}`") as caught:
        paddle.onnx.export(function, tmp_path / "model", case.inputs())
    assert caught.value.location.file == __file__ and "return apply_all(op" in str(caught.value)
    assert not list(tmp_path.iterdir())


def test_the_manual_lists_the_refused_ops():
    """So no conversion is lost unnoticed. A new op need not be listed until it is released."""
    page = (Path(__file__).parents[4] / "docs" / "onnx.md").read_text(encoding="utf-8")
    table = page.partition("| Ops |")[2].partition("\n\n")[0]
    rows = [line.split("|")[1] for line in table.splitlines()[2:]]
    listed, released = set(re.findall(r"`(\w+)`", "".join(rows))), {*vocabulary.OPS, *vocabulary.NEVER_STORED}
    assert released.intersection(REFUSED) <= listed <= set(REFUSED)


def test_every_function_of_numbers_has_a_conversion():
    assert set(numbers.FUNCTIONS) == set(symbolic.FUNCTIONS)


@pytest.mark.parametrize("name", "expm1 log1p tan asin acos atan sinh cosh asinh acosh atanh erf".split())
def test_formulas_keep_their_relative_precision(name, tmp_path):
    sizes = np.concatenate(
        [np.logspace(-30, 30, 200), np.linspace(0.01, 7, 200), 1 + np.logspace(-12, -1, 12)]
    )
    x = np.concatenate([sizes, -sizes, 2 - sizes[-12:]])
    x = x[abs(x) < 10] if name == "tan" else x
    for dtype in ("float32", "float64"):
        (got,) = Exported(lambda x: getattr(paddle, name)(x), [x.astype(dtype)], tmp_path)(x.astype(dtype))
        wanted = getattr(paddle, name)(paddle.to_tensor(x.astype(dtype))).numpy()
        np.testing.assert_allclose(got, wanted, rtol=TOLERANCES[dtype], atol=1e-35)
