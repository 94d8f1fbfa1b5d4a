import oarlock as paddle
import oarlock.distributed as dist

dist.init_parallel_env()
paddle.seed(0)
data = paddle.io.TensorDataset([paddle.randn([64, 4]), paddle.randn([64, 1])])
sampler = paddle.io.DistributedBatchSampler(data, batch_size=8, shuffle=True)  # 8 on each rank
model = paddle.DataParallel(paddle.nn.Linear(4, 1))  # every rank gets rank 0's weights
optimizer = paddle.optimizer.SGD(0.1, parameters=model.parameters())


@paddle.jit.to_static(full_graph=True)
def step(x, y):
    loss = paddle.nn.functional.mse_loss(model(x), y)
    loss.backward()  # ends by averaging the gradients over the ranks
    optimizer.step()
    optimizer.clear_grad()
    return loss.detach()


for x, y in paddle.io.DataLoader(data, batch_sampler=sampler):
    loss = step(x, y)
dist.all_reduce(loss, dist.ReduceOp.AVG)
if dist.get_rank() == 0:
    paddle.save(model.state_dict(), "model.pdparams")
