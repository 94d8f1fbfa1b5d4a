"""A captured function knows which tensors are contiguous as eager mode does."""

import oarlock as paddle


def test_a_result_is_as_contiguous_as_in_eager_mode():
    result = paddle.jit.to_static(lambda x: (x * 2).T, full_graph=True)(paddle.ones([2, 3]))
    result.reshape([-1])[0] = 9  # a copy
    assert not result.is_contiguous() and result.max() == 2


def test_contiguity_follows_the_path_and_the_argument():
    def function(x, test):
        return (x if test else x * 2).is_contiguous()

    captured, x = paddle.jit.to_static(function, full_graph=True), paddle.ones([3, 3])
    calls = [(given, paddle.to_tensor(test)) for given in (x, x.T) for test in (True, False)]
    assert [captured(*args) for args in calls] == [True, True, False, True]
