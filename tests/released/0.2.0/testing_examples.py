import numpy as np

import oarlock as paddle
from oarlock import static, testing

values = np.array([0.3, 0.8, 1.4])
testing.check_gradient(paddle.tanh, [values], order=3)
testing.assert_parity(lambda x: x.sin() if x.sum() > 0 else x, values, order=2)


with paddle.pir_utils.IrGuard():
    x = static.data("x", [3], "float64")
    y = paddle.tanh(x)
    assert testing.triple_grad_check(x, y, x_init=values)
    assert testing.double_grad_check_for_dygraph(lambda xs: paddle.tanh(xs[0]), x, y, x_init=values)


import unittest


class TestLeakyRelu(testing.OpTest):
    def setUp(self):
        self.python_api = paddle.nn.functional.leaky_relu  # or an `op_type` that has a description
        self.inputs, self.attrs = {"X": values - 1}, {"negative_slope": 0.5}
        self.outputs = {"Out": np.maximum(values - 1, (values - 1) / 2)}

    def test(self):
        self.check_output()
        self.check_grad(["X"], "Out", max_relative_error=1e-6)


assert unittest.TextTestRunner().run(TestLeakyRelu("test")).wasSuccessful()
