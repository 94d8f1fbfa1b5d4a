"""Runs one of a suite's own scripts, on Paddle or on oarlock, and notes what it did: `probe.py RECORD SCRIPT ARGS...`.

So that the two can be compared, it seeds NumPy, turns dropout layers off, and starts both from the same weights: the
first run to make an optimiser writes them beside the record, and the others read them. The network is switched off.
"""

import gc
import json
import os
import random
import runpy
import socket
import sys
import time
from pathlib import Path

import numpy as np
import paddle

record, script = Path(sys.argv[1]), sys.argv[2]
losses, clock, counters = [], [], {}


def refuse_network(event, args):
    if event == "socket.getaddrinfo" or (event == "socket.connect" and args[0].family != socket.AF_UNIX):
        raise PermissionError("downloads are switched off")


def before(owner, name, action):
    """Has `action` see the arguments of each call of a method first."""
    original = getattr(owner, name)

    def method(*args, **kwargs):
        action(*args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, method)


def living(kind):
    return [item for item in gc.get_objects() if issubclass(type(item), kind)]


def share_weights(*_, **__):
    if losses:
        return
    layers = living(paddle.nn.Layer)
    for layer in layers:
        if type(layer).__name__.startswith("Dropout"):
            layer.p = 0.0
    parameters = {p.name: p for layer in layers for p in layer._parameters.values() if p is not None}
    file = record.with_name("weights.npz")
    if not file.exists():
        np.savez(file, **{name: parameter.numpy() for name, parameter in parameters.items()})
    with np.load(file) as weights:
        for name, parameter in parameters.items():
            parameter.set_value(weights[name])


def note_step(loss, *_, **__):
    clock.append(time.process_time())
    losses.append(float(loss.numpy().sum()))
    if len(losses) == 1 and "oarlock" in sys.modules:
        from oarlock.jit.static_function import StaticFunction, StaticMethod

        captured = living((StaticFunction, StaticMethod))
        caches = [one._cache for one in captured] + [
            c for f in captured for c in vars(f).get("_instances", {}).values()
        ]
        counters.update({id(cache): cache.stats for cache in caches})
    clock.append(time.process_time())


sys.addaudithook(refuse_network)
vars(np).setdefault(
    "sctypes", {"float": [np.float32], "int": [np.int64], "uint": [np.uint8]}
)  # imgaug needs NumPy 1
random.seed(0)
np.random.seed(0)
before(paddle.optimizer.Optimizer, "__init__", share_weights)
before(paddle.Tensor, "backward", note_step)
if os.environ.get("PROBE_KEEPS_TO_STATIC"):  # for a script that has no option for it, and turns it off
    paddle.jit.enable_to_static = lambda enable: None
sys.argv, sys.path[0] = sys.argv[2:], os.path.dirname(os.path.abspath(script))
try:
    runpy.run_path(script, run_name="__main__")
finally:
    seconds = [end - start for start, end in zip(clock[1::2], clock[2::2])]
    names = "calls", "captures", "eager_calls", "graph_breaks", "native_calls"
    totals = {name: sum(getattr(stats, name) for stats in counters.values()) for name in names}
    record.write_text(json.dumps({"losses": losses, "seconds": seconds, "stats": totals}))
