"""The runs in `files/release.zip`: a release saved each, and then noted how it went on from its own files.

A run takes a path prefix. With `is_saving` it writes its files first; then it reads them into new objects.
"""

import functools
import shutil
import tempfile

import numpy as np

import oarlock as paddle
from oarlock import nn, static
from oarlock.optimizer import lr

X = np.cos(np.arange(15, dtype="float32")).reshape(5, 3)
OPTIMIZERS = {
    "Adadelta": lambda: lr.ExponentialDecay(1.0, 0.9),
    "Adagrad": lambda: lr.LinearWarmup(lr.CosineAnnealingDecay(0.1, 9), 3, 0.0, 0.1),
    "Adam": lambda: lr.OneCycleLR(0.1, 9),
    "AdamW": lambda: lr.CosineAnnealingWarmRestarts(0.1, 3),
    "Adamax": lambda: lr.CyclicLR(0.01, 0.1, 3),
    "LBFGS": lambda: 0.05,
    "Momentum": lambda: lr.PiecewiseDecay([3], [0.1, 0.01]),
    "RMSProp": lambda: lr.NoamDecay(100, 3),
    "SGD": lambda: lr.LambdaDecay(0.1, lambda step: 0.8**step),
}


def _network():
    return nn.Sequential(nn.Linear(3, 4, bias_attr=False), nn.BatchNorm1D(4), nn.Tanh(), nn.Linear(4, 1))


def _loss(net):
    x = paddle.to_tensor(X)
    return (net(x) - x[:, :1]).square().mean()


def _weights(net):
    return [weight.numpy() for weight in net.state_dict().values()]


def _optimizer(name, path, is_saving):
    def start():
        with paddle.utils.unique_name.guard():
            net, rate = _network(), OPTIMIZERS[name]()
            options = {"max_iter": 2} if name == "LBFGS" else {}
            return net, getattr(paddle.optimizer, name)(rate, parameters=net.parameters(), **options), rate

    def train(net, optimizer, rate):
        def closure():
            optimizer.clear_grad()
            (loss := _loss(net)).backward()
            return loss

        for _ in range(2):
            if name == "LBFGS":
                optimizer.step(closure)
            else:
                closure()
                optimizer.step()
                rate.step()

    if is_saving:
        net, optimizer, rate = start()
        train(net, optimizer, rate)
        paddle.save({"net": net.state_dict(), "optimizer": optimizer.state_dict()}, path)
    (net, optimizer, rate), state = start(), paddle.load(path)
    net.set_state_dict(state["net"])
    optimizer.set_state_dict(state["optimizer"])
    train(net, optimizer, rate)
    return _weights(net)


def _generator(path, is_saving):
    if is_saving:
        paddle.rand([2])
        paddle.save(paddle.get_rng_state(), path)
    paddle.seed(99)
    paddle.set_rng_state(paddle.load(path))
    return [paddle.rand([4]).numpy(), paddle.randn([4]).numpy()]


def _scaler(path, is_saving):
    net = nn.Linear(3, 1, nn.initializer.Constant(0.5))
    if is_saving:
        paddle.save(paddle.amp.GradScaler().state_dict(), path)
    scaler, optimizer = paddle.amp.GradScaler(), paddle.optimizer.SGD(0.1, parameters=net.parameters())
    scaler.load_state_dict(paddle.load(path))
    scaler.scale(_loss(net)).backward()
    scaler.step(optimizer)
    scaler.update()
    return _weights(net)


def _fine_tuning(path, is_saving):
    if is_saving:
        paddle.jit.save(nn.Sequential(nn.Dropout(0.3), _network()), path, [static.InputSpec([None, 3])])
    paddle.seed(5)
    net = paddle.jit.load(path)
    net.train()
    _loss(net).backward()
    paddle.optimizer.SGD(0.1, parameters=net.parameters()).step()
    net.eval()
    return [*_weights(net), _loss(net).numpy()]


def _static_program(path, is_saving):
    def start():
        main, startup, executor = static.Program(), static.Program(), static.Executor()
        with paddle.utils.unique_name.guard(), static.program_guard(main, startup):
            x = static.data("x", [None, 3])
            y = static.nn.fc(x, 2, activation="tanh")
            test = main.clone(for_test=True)
            paddle.optimizer.Adam(0.1).minimize(loss := y.square().mean())
        executor.run(startup)
        return main, test, x, y, executor, lambda: [executor.run(main, {"x": X}, [loss])[0] for _ in range(3)]

    with paddle.pir_utils.IrGuard():
        if is_saving:
            with static.scope_guard(static.Scope()):
                main, test, x, y, executor, train = start()
                train()
                static.save(main, path)
                static.save_inference_model(f"{path}_inference", [x], [y], executor, program=test)
        with static.scope_guard(static.Scope()):
            main, *_, executor, train = start()
            static.load(main, path, executor)
            losses = train()
            program, (name,), results = static.load_inference_model(f"{path}_inference", executor)
            return [*losses, *executor.run(program, {name: X}, results)]


RUNS = {name: functools.partial(_optimizer, name) for name in OPTIMIZERS} | {
    "generator": _generator,
    "scaler": _scaler,
    "fine_tuning": _fine_tuning,
    "static_program": _static_program,
}


def record(folder):
    paddle.seed(0)
    with tempfile.TemporaryDirectory() as files:
        for name, run in RUNS.items():
            np.savez(f"{files}/{name}.npz", *run(f"{files}/{name}", is_saving=True))
        shutil.make_archive(f"{folder}/release", "zip", files)
