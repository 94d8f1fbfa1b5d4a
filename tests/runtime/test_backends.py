"""An op's record names no device, so a forgotten entry in a back end's table has to fail here."""

import pytest
from op_table import OPS, op_cases

from oarlock.runtime.cpu import backend as cpu
from oarlock.runtime.cuda import backend as cuda
from oarlock.runtime.dtypes import as_dtype
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.schedule.small_matrices import SMALL_MATRICES

every_op = pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)


def real_signatures(op):
    """The types of the operands and the result of each sample that has no complex numbers."""
    found = [
        [*(TensorType(array.shape, as_dtype(array.dtype)) for array in case.arrays()), case.result_type()]
        for case in op_cases(ops=[op])
    ]
    return [types for types in found if not any(kind.dtype.is_complex for kind in types)]


@every_op
def test_the_cpu_can_run_the_op(op):
    """An op that is not `exact` leaves real numbers to machine code, even if it has a NumPy kernel."""
    assert cpu.can_be_native(op) or (op.kernel is not None and op.exact)


@every_op
def test_what_has_machine_code_on_the_cpu_has_generated_code_on_the_gpu(op):
    """Any other op runs through CuPy or visits the host, and `test_devices.py` holds the manual's list of those."""
    routes = {cuda.route(op, types) for types in real_signatures(op)}
    if op.name in ("argsort", "argsort_part"):  # CuPy's radix sort stays on the GPU
        assert routes == {cuda.Route.CUPY}
    elif op.name == "suppress":  # each box waits for those before it
        assert routes == {cuda.Route.HOST}
    elif op in SMALL_MATRICES or op.name == "lu":  # the other samples are too small for cuSOLVER
        assert routes - {cuda.Route.HOST} == (set() if op.name == "lu" else {cuda.Route.GENERATED})
    elif cpu.can_be_native(op) and routes:  # an op of complex numbers alone has none
        assert routes == {cuda.Route.GENERATED}
    else:
        assert op.kernel is not None


@pytest.mark.parametrize("backend", [cpu, cuda], ids=["cpu", "cuda"])
def test_a_table_has_no_entry_that_would_go_unused(backend):
    for op, kernels in backend.KERNELS.items():
        assert op.plan is None and op.view is None and op.expand is None, op
        assert kernels.order is None or kernels.plan_with_loop is not None, op
