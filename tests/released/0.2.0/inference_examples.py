from concurrent.futures import ThreadPoolExecutor

import numpy as np

import oarlock as paddle
from oarlock import inference
from oarlock.static import InputSpec

net = paddle.nn.Sequential(paddle.nn.Conv2D(3, 4, 3), paddle.nn.AdaptiveAvgPool2D(1), paddle.nn.Flatten())
paddle.jit.save(net, "model/inference", [InputSpec([None, 3, None, None], name="image")])

config = inference.Config("model/inference.json", "model/inference.pdiparams")
predictor = inference.create_predictor(config)


def predict(predictor, images):
    predictor.get_input_handle("image").copy_from_cpu(images)
    predictor.run()
    return predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()


assert predict(predictor, np.ones([2, 3, 8, 8], "float32")).shape == (2, 4)

batches = [np.ones([1, 3, side, side], "float32") for side in (6, 9, 12)]
with ThreadPoolExecutor() as pool:
    results = list(pool.map(lambda images: predict(predictor.clone(), images), batches))


import os

import oarlock.compat

oarlock.compat.install()
paddle.jit.save(net, "shared/inference", [InputSpec([None, 3, None, None], name="image")])
assert sorted(os.listdir("shared")) == [
    "inference.json",
    "inference.oarlock.safetensors",
    "inference.pdiparams",
]
