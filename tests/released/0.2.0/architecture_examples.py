import oarlock as paddle

gain = 2.0


def damp(x, w):
    y = paddle.tanh(x @ w)
    if y.sum() > 0:
        y = y * gain
    return y


x, w = paddle.ones([2, 3]), paddle.ones([3, 4])
w.stop_gradient = False
fast = paddle.jit.to_static(damp, full_graph=True)
fast(x, w).backward()
report = str(paddle.jit.explain(fast, x, w))


assert "y = rt.binary('mul', y, rt.global_('gain').value)" in fast.code
assert "x.shape == [2, 3]" in report and "gain == 2.0" in report
assert "%8: float32[2, 4] = cond(%7)" in str(fast.concrete_program)
assert "%30: float32[3, 4] = matmul(%29, %28)" in report
assert "k2  tanh+sum" in report and "multiply+subtract+multiply" in report
assert (fast.stats.native_calls, fast.stats.host_ops) == (2, 0)
