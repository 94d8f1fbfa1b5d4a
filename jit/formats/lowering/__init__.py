"""What the writers of other frameworks' graphs share: ONNX's and Paddle's.

`preparing` leaves a graph of plain ops, and a `Target` converts it node by node. The conversions here are written in
other ops and in a target's few methods, so they serve both.
"""

from . import detection, distances, elementwise, images, movement, numbers  # noqa: F401  # each registers its conversions
