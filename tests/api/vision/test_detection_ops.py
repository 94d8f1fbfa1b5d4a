"""Detection with open sizes, saved and exported. tests/oracle has the values that Paddle gives."""

import numpy as np
import onnxruntime
import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock import _C_ops
from oarlock.static import InputSpec
from oarlock.vision import ops

SPECS = [InputSpec([None, 2, None, None]), InputSpec([None, None, 4]), InputSpec([None, 3, None])]
WEIGHT = paddle.to_tensor(np.linspace(-1, 1, 6, dtype="float32").reshape(3, 2, 1, 1))


def inputs(batch, size, count):
    rng = np.random.default_rng(count)
    low = rng.uniform(0, size, (batch, count, 2))
    boxes = np.concatenate([low, low + rng.uniform(1, size, low.shape)], -1)
    drawn = rng.normal(size=(batch, 2, size, size + 1)), boxes, rng.uniform(size=(batch, 3, count))
    return [paddle.to_tensor(array, "float32") for array in drawn]


def one_stage(x, boxes, scores):
    return (
        *_C_ops.multiclass_nms3(boxes, scores, None, 0.3, 20, 15, 0.7, False, 0.9, 0),
        *ops.matrix_nms(boxes, scores, 0.3, 0.2, -1, 9, return_index=True),
        ops.nms(boxes[0], 0.4, scores[0, 0]),
        ops.prior_box(x, x, [2.0], [3.0], [2.0])[0],
        ops.deform_conv2d(x, x, WEIGHT, mask=x[:, :1]),
    )


def two_stages(x, boxes, scores):
    deltas, sizes = paddle.concat([x, -x], 1), x[:, :, 0, 0] + 30
    anchors = ops.prior_box(x, x, [2.0])[0] * 30
    rois, _, counts = ops.generate_proposals(
        x[:, :1], deltas, sizes, anchors, anchors / 90, 20, 6, return_rois_num=True
    )
    levels, restore, shares = ops.distribute_fpn_proposals(rois, 2, 3, 3, 12, rois_num=counts)
    features = [ops.roi_align(x, level, share, 2, 0.2) for level, share in zip(levels, shares)]
    return paddle.concat(features)[restore[:, 0]], ops.roi_pool(x, rois, counts, 2, 0.2), counts


@pytest.mark.parametrize("function", [one_stage, two_stages])
def test_open_sizes_are_saved_and_exported(function, tmp_path):
    path = str(tmp_path / "model")
    paddle.jit.save(function, path, SPECS)
    paddle.onnx.export(function, path, SPECS, opset_version=16)
    loaded, session = paddle.jit.load(path), onnxruntime.InferenceSession(f"{path}.onnx")
    for given in inputs(1, 4, 5), inputs(3, 7, 40):
        expected = function(*given)
        assert_same_bits(loaded(*given), expected)
        found = session.run(None, {spec.name: x.numpy() for spec, x in zip(session.get_inputs(), given)})
        for array, tensor in zip(found, expected, strict=True):
            np.testing.assert_allclose(array, tensor.numpy(), rtol=1e-4, atol=1e-5)


def test_nms_of_many_boxes_agrees_with_a_plain_loop():
    boxes = inputs(1, 30, 600)[1][0].numpy().astype("float64")
    kept = []
    for at, box in enumerate(boxes):
        others = boxes[kept]
        shared = (np.minimum(others, box)[:, 2:] - np.maximum(others, box)[:, :2]).clip(0).prod(1)
        areas = (others[:, 2:] - others[:, :2]).prod(1) + (box[2:] - box[:2]).prod()
        kept += [at] if (shared / (areas - shared) <= 0.5).all() else []
    assert 100 < len(kept) < 500 and ops.nms(paddle.to_tensor(boxes), 0.5).tolist() == kept
    assert ops.nms(paddle.to_tensor(boxes), 0.5, top_k=3).tolist() == kept[:3]


@pytest.mark.parametrize("ratio", [-1, 2])
def test_the_gradient_of_roi_align_holds_for_a_tiny_box(ratio):
    boxes, counts = (
        paddle.to_tensor([[1.2, 0.7, 1.5, 1.1], [-2, 0, 5, 2.5]], "float64"),
        paddle.to_tensor([2]),
    )
    x = np.random.default_rng(0).normal(size=(1, 2, 3, 3))
    paddle.testing.check_gradient(lambda x: ops.roi_align(x, boxes, counts, 2, 1.0, ratio) ** 2, [x], order=2)


def test_counts_that_do_not_add_up_are_refused():
    x, boxes, _ = inputs(2, 4, 3)
    align = lambda counts: ops.roi_align(x, boxes[0], counts, 2)
    for function in align, paddle.jit.to_static(align, full_graph=True):
        for counts in [1, 1], [4, -1]:
            with pytest.raises(ValueError, match="add up to the number of boxes"):
                function(paddle.to_tensor(counts, "int32"))
