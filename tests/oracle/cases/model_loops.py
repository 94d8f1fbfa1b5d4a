"""`Model`, its callbacks, `summary`, and mixed precision on a CPU."""

import warnings

import paddle
from paddle import amp, callbacks, nn
from paddle.metric import Accuracy

from oracle import Cases, integers, normal

cases = Cases(grad=0, eager_only="a loop over data, which reports its values")

DATA = normal(7, 3), integers(7, 1, high=4)


class Trace(callbacks.Callback):
    def __init__(self):
        super().__init__()
        self.seen = []

    def on_train_batch_end(self, step, logs=None):
        self.seen.append((step, logs["batch_size"], logs["loss"], self.model._optimizer.get_lr()))

    def on_epoch_end(self, epoch, logs=None):
        self.seen.append(("epoch", epoch, logs["acc_top1"], logs["acc_top2"]))

    def on_eval_end(self, logs=None):
        self.seen.append(("eval", logs["loss"], logs["acc_top2"]))


def add(name, use, rate=lambda: 0.3):
    def setup():
        net = nn.Linear(3, 4)
        model = paddle.Model(net)
        optimizer = paddle.optimizer.Momentum(rate(), parameters=net.parameters())
        model.prepare(optimizer, nn.CrossEntropyLoss(), Accuracy((1, 2)))
        return lambda x, y: use(model, paddle.io.TensorDataset([x, y])), net

    cases.build(name, setup, *DATA, rtol=1e-4, atol=1e-5)


def fit(extra=list, evaluate=True, **options):
    def use(model, data):
        trace = Trace()
        model.fit(
            data,
            data if evaluate else None,
            **{"batch_size": 3, "epochs": 2, **options},
            verbose=0,
            callbacks=[trace, *extra()],
        )
        return trace.seen

    return use


def decay():
    return paddle.optimizer.lr.StepDecay(0.3, 1, 0.5)


add("fit", fit())
add("fit_options", fit(shuffle=False, drop_last=True, eval_freq=2, epochs=3, batch_size=(2, 7)))
add("fit_accumulated", fit(accumulate_grad_batches=2))
add("fit_num_iters", fit(evaluate=False, num_iters=5, epochs=9))
add("fit_schedule", fit(), decay)
add("fit_schedule_by_epoch", fit(lambda: [callbacks.LRScheduler(False, True)]), decay)
for name, make in {
    "stop": lambda: callbacks.EarlyStopping(patience=2, min_delta=0.2, verbose=0),
    "stop_at_once": lambda: callbacks.EarlyStopping(verbose=0),
    "stop_baseline": lambda: callbacks.EarlyStopping("acc_top1", patience=3, baseline=1.0, verbose=0),
}.items():
    add(name, fit(lambda make=make: [make()], batch_size=7, epochs=10))
add("evaluate", lambda model, data: [model.evaluate(data, 3, verbose=0, num_iters=n) for n in (None, 2)])
add(
    "predict", lambda model, data: [model.predict(data, 3, stack_outputs=s, verbose=0) for s in (False, True)]
)


def batches(model, data):
    x, y = ([tensor.numpy()] for tensor in data.tensors)
    results = [model.train_batch(x, y, update=False), model.train_batch(x, y), model.eval_batch(x, y)]
    model.prepare(metrics=Accuracy())
    return results, model.eval_batch(x, y), model.predict_batch(x)


add("batches", batches)

for name, options in {
    "floor": {"patience": 1, "min_lr": 0.05},
    "rest": {"patience": 2, "cooldown": 2},
}.items():

    def plateau(x, y, options=options):
        """Only the rates: Paddle reports the lower rate, but goes on stepping with the first."""
        net, trace = nn.Linear(3, 4), Trace()
        model = paddle.Model(net)
        model.prepare(paddle.optimizer.SGD(0.3, net.parameters()), nn.CrossEntropyLoss(), Accuracy((1, 2)))
        reduce = callbacks.ReduceLROnPlateau(factor=0.5, verbose=0, min_delta=9.0, **options)
        data = paddle.io.TensorDataset([x, y])
        model.fit(data, data, batch_size=7, epochs=10, verbose=0, callbacks=[trace, reduce])
        return [event[-1] for event in trace.seen if event[0] == 0]

    cases.add(f"plateau_{name}", plateau, *DATA)


@cases.case()
def summary():
    net = nn.Sequential(nn.Conv2D(1, 2, 3), nn.BatchNorm2D(2), nn.ReLU(), nn.Flatten(), nn.Linear(8, 3))
    return {name: int(count) for name, count in paddle.summary(net, (None, 1, 4, 4)).items()}


for level in ("O1", "O2"):

    def mixed_precision(level=level):
        net = nn.Linear(3, 4)
        optimizer = paddle.optimizer.SGD(0.1, net.parameters())
        with warnings.catch_warnings(action="ignore"):
            net, optimizer = amp.decorate(net, optimizer, level)
            scaler = amp.GradScaler(init_loss_scaling=1024)

        def step(x):
            with warnings.catch_warnings(action="ignore"), amp.auto_cast(level=level, dtype="float16"):
                loss = net(x).square().mean()
            scaled = scaler.scale(loss)
            scaled.backward()
            scaler.unscale_(optimizer)
            scaler.step(optimizer)
            scaler.update()
            optimizer.clear_grad()
            return scaled, scaler.is_enable(), scaler.get_init_loss_scaling(), len(scaler.state_dict())

        return step, net

    cases.build(f"amp_{level}", mixed_precision, normal(2, 3), calls=2, eager_only="filters warnings")

cases.add("amp_level", lambda: amp.auto_cast(level="O3").__enter__(), raises=ValueError, match="O3")
cases.add("amp_dtype", lambda: amp.auto_cast(dtype="int8").__enter__(), raises=ValueError, match="int8")
cases.add("bad_loss", lambda: paddle.Model(nn.ReLU()).prepare(loss=3), raises=TypeError, match="loss")
