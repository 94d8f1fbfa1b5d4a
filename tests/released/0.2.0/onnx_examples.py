import numpy as np
import onnxruntime

import oarlock as paddle
from oarlock.static import InputSpec


class Springs(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.stiffness = self.create_parameter([], default_initializer=paddle.nn.initializer.Constant(2.0))

    def forward(self, positions):
        positions.stop_gradient = False
        gaps = positions[1:] - positions[:-1]
        while gaps.abs().max() > 1:  # a Loop
            gaps = gaps / 2
        energy = (self.stiffness * gaps.square()).sum()
        return {"energy": energy, "forces": -paddle.grad(energy, positions)[0]}


paddle.onnx.export(Springs(), "springs", [InputSpec([None, 3], name="positions")])

session = onnxruntime.InferenceSession("springs.onnx")
energy, forces = session.run(["energy", "forces"], {"positions": np.array([[0, 0, 0], [4, 0, 0]], "float32")})
assert energy == 2 and forces.tolist() == [[1, 0, 0], [-1, 0, 0]]
