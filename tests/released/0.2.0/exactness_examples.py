import oarlock as paddle

net = paddle.nn.Sequential(paddle.nn.Linear(8, 8), paddle.nn.GELU(), paddle.nn.Dropout(0.5))
paddle.testing.assert_parity(net, paddle.randn([4, 8]), order=2)
