"""Each op's gradient rule, to the third order."""

import pytest
from op_table import OPS, op_cases

from oarlock import static, to_tensor
from oarlock.jit.execution.plan import ExecutionPlan, Level
from oarlock.jit.function import calling
from oarlock.pir_utils import IrGuard
from oarlock.runtime.ops.samples import mixed
from oarlock.testing import check_gradient, triple_grad_check_for_dygraph


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("case", op_cases(("float64", "complex128"), differentiable=True), ids=str)
def test_gradient_matches_finite_differences(case, order):
    arrays, inputs = case.arrays(), case.inputs()
    varied = [at for at, array in enumerate(arrays) if array.dtype.kind in "fc" and case.op.rule(at)]
    result = case.call(*inputs)

    def weighted(weight, *values):
        """The weight makes the cotangent vary, so that even the rule of a linear op is differentiated."""
        given = dict(zip(varied, values))
        return case.call(*[given.get(at, x) for at, x in enumerate(inputs)]) * weight

    weight = mixed(*result.shape)(case.rng(), result.dtype.numpy)
    check_gradient(weighted, [weight, *[arrays[at] for at in varied]], order)


@pytest.mark.parametrize(
    "op", [op for op in OPS if op_cases(("float64",), True, [op])], ids=lambda op: op.name
)
def test_a_static_program_gives_eager_gradients_to_the_third_order(op, monkeypatch):
    """Node by node: that compiled code agrees with this is what `test_captured.py` checks."""
    monkeypatch.setattr(
        calling,
        "ExecutionPlan",
        lambda graph, stats, _, history: ExecutionPlan(graph, stats, Level.REFERENCE, history),
    )
    case = op_cases(("float64",), True, [op])[0]
    arrays = case.arrays()
    varied = {at: array for at, array in enumerate(arrays) if array.dtype.kind == "f" and op.rule(at)}

    def function(values):
        given = dict(zip(varied, values))
        return case.call(*[given[at] if at in given else to_tensor(x) for at, x in enumerate(arrays)])

    with IrGuard(), static.program_guard(static.Program()):
        xs = [static.data(f"x{at}", array.shape, array.dtype) for at, array in varied.items()]
        assert triple_grad_check_for_dygraph(
            function, xs, function(xs), list(varied.values()), atol=0, rtol=0
        )
