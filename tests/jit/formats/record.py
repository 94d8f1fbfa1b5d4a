"""Made the files in `files/`, which stand for what users have on their disks, and so are never made again.

python tests/jit/formats/record.py oarlock FOLDER    # version 1 of our formats
python tests/jit/formats/record.py paddle FOLDER     # with Paddle 3.3.1: resumes our checkpoint, and saves its own
python tests/jit/formats/record.py objects FOLDER    # with Paddle 3.3.1: a checkpoint that holds more than tensors
python tests/jit/formats/record.py pickles FOLDER    # with a release of oarlock: objects as `pickle` itself writes them
python tests/jit/formats/record.py runs FOLDER       # with a release of oarlock: interrupted training of each kind
"""

import argparse
import pathlib
import sys

import numpy as np


def setup(paddle):
    with paddle.utils.unique_name.guard():
        net = paddle.nn.Sequential(paddle.nn.Linear(3, 4), paddle.nn.LayerNorm(4), paddle.nn.Linear(4, 1))
        schedule = paddle.optimizer.lr.StepDecay(0.1, 3, 0.5)
        return net, paddle.optimizer.Adam(schedule, parameters=net.parameters()), schedule


def train(paddle, net, optimizer, schedule):
    x = paddle.to_tensor(np.cos(np.arange(15, dtype="float32")).reshape(5, 3))
    for _ in range(2):
        (net(x) - x[:, :1]).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()
        schedule.step()


def nest(paddle):
    halves = paddle.to_tensor([1.5, -2.0])
    return {
        "tensors": [halves.astype(dtype) for dtype in ("float16", "bfloat16", "int8", "bool", "complex64")],
        "scalar": paddle.to_tensor(7),
        "array": np.arange(6.0).reshape(2, 3).T,
        "plain": (None, True, 2**70, 0.5, 1j, "é", np.float32(2)),
    }


def in_paddle(folder):
    import paddle

    net, optimizer, schedule = setup(paddle)
    assert net.set_state_dict(paddle.load(f"{folder}/version1.pdparams")) == ([], [])
    optimizer.set_state_dict(paddle.load(f"{folder}/version1.pdopt"))
    train(paddle, net, optimizer, schedule)
    paddle.save(net.state_dict(), f"{folder}/paddle.pdparams")
    paddle.save(optimizer.state_dict(), f"{folder}/paddle.pdopt")
    paddle.save(
        paddle.load(f"{folder}/version1.safetensors", safetensors=True),
        f"{folder}/paddle.safetensors",
        safetensors=True,
    )
    paddle.save(paddle.load(f"{folder}/version1.nest"), f"{folder}/paddle.nest", protocol=2)


class Config(dict):
    pass


class Averager:
    def __init__(self, shadow):
        self.decay, self.shadow = 0.5, shadow


def objects_in_paddle(folder):
    import paddle

    paddle.seed(7)
    state = {
        "weight": paddle.to_tensor([1.0, 2.0]),
        "random": paddle.get_rng_state(),
        "dtypes": [paddle.bfloat16, paddle.int8, paddle.base.core.VarDesc.VarType.FP16],
        "options": argparse.Namespace(folder=pathlib.PurePosixPath("runs"), config=Config(rate=0.1)),
        "averager": Averager(paddle.to_tensor([3.0])),
    }
    paddle.save(state, f"{folder}/paddle.objects", protocol=2)


def in_oarlock(folder):
    import models

    import oarlock as paddle
    from oarlock.jit.formats.vocabulary import OPS

    paddle.seed(0)
    net, optimizer, schedule = setup(paddle)
    train(paddle, net, optimizer, schedule)
    model = paddle.Model(net)
    model.prepare(optimizer)
    model.save(f"{folder}/version1")
    paddle.save(net.state_dict(), f"{folder}/version1.safetensors")
    paddle.save(nest(paddle), f"{folder}/version1.nest")
    answers = {}
    for name in ("mlp", "resnet", "loop", "forces", "lists", "views"):
        layer, specs, calls = models.MODELS[name]()
        paddle.jit.save(layer, f"{folder}/{name}", specs)
        answers[name] = [(call, layer.eval()(*call)) for call in calls]
    function = models.every_op(OPS)
    paddle.jit.save(function, f"{folder}/every_op")
    answers["every_op"] = [((), function())]
    paddle.save(answers, f"{folder}/answers.pdparams")


def pickles_in_oarlock(folder):
    import pickled

    pickled.record(folder)


def runs_in_oarlock(folder):
    import resumed

    resumed.record(folder)


if __name__ == "__main__":
    jobs = {
        "oarlock": in_oarlock,
        "paddle": in_paddle,
        "objects": objects_in_paddle,
        "pickles": pickles_in_oarlock,
        "runs": runs_in_oarlock,
    }
    jobs[sys.argv[1]](sys.argv[2])
