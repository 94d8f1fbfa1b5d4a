"""The operations of object detection. A box is `(x1, y1, x2, y2)`."""

from oarlock.runtime.roles import Role

from .anchors import prior_box
from .coding import box_coder, yolo_box
from .deformable import deform_conv2d
from .layers import DeformConv2D, RoIAlign, RoIPool
from .proposals import distribute_fpn_proposals, generate_proposals
from .regions import roi_align, roi_pool
from .suppression import matrix_nms, nms

__role__ = Role.PUBLIC_FUNCTIONS

__all__ = [
    "DeformConv2D", "RoIAlign", "RoIPool", "box_coder", "deform_conv2d", "distribute_fpn_proposals",
    "generate_proposals", "matrix_nms", "nms", "prior_box", "roi_align", "roi_pool", "yolo_box",
]  # fmt: skip
