import numpy as np
import oarlock as paddle

data = paddle.io.TensorDataset([np.ones((10, 3), "float32"), np.arange(10)])

if __name__ == "__main__":  # needed where multiprocessing spawns instead of forking
    np.random.seed(0)
    for x, label in paddle.io.DataLoader(data, batch_size=4, shuffle=True, num_workers=2):
        print(x.shape, label.tolist())


array = np.zeros((2, 3), "float32")
columns = paddle.from_dlpack(array.T)  # the same memory, with the same strides
columns[0] = 1
assert array[:, 0].tolist() == np.from_dlpack(columns)[0].tolist() == [1, 1]


import oarlock as paddle

x = paddle.randn([64, 2])
data = paddle.io.TensorDataset([x, (x[:, :1] > 0).astype("int64")])
net = paddle.nn.Linear(2, 2)
optimizer = paddle.optimizer.SGD(0.5, net.parameters())
model = paddle.Model(net)
model.prepare(optimizer, paddle.nn.CrossEntropyLoss(), paddle.metric.Accuracy())
model.fit(data, batch_size=16, epochs=5, verbose=0)
print(model.evaluate(data, batch_size=16, verbose=0))
model.summary()
