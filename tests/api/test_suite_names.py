"""The small and the private names that Paddle's model suites use."""

import os
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import paddle
import pytest
from paddle import nn
from paddle.common_ops_import import LayerHelper, Variable, check_variable_and_dtype, convert_dtype

from oarlock.missing import MISSING


@pytest.mark.parametrize(
    "path", [f"{module}.{name}" for module in MISSING for name in MISSING[module].names.split()]
)
def test_a_missing_name_imports_and_raises_when_called(path):
    with pytest.raises(NotImplementedError, match=f"oarlock lacks {path}: there are no"):
        pkgutil.resolve_name(f"paddle.{path}")(1, dtype=None)


def test_the_manual_lists_the_missing_names():
    page = (Path(__file__).parents[2] / "docs" / "paddle.md").read_text(encoding="utf-8")
    rows = re.findall(
        r"^\| `(.*?)` \| (.*) \|$", page.split("| Module | Names |")[1].split("\n\n")[0], re.MULTILINE
    )
    listed = {module: " ".join(re.findall(r"\w+", names)) for module, names in rows}
    assert listed == {module: lack.names for module, lack in MISSING.items()}
    assert not hasattr(paddle.sparse, "no_such_name")


def test_longer_paths():
    assert paddle.jit.api.to_static is paddle.jit.to_static
    assert paddle.static.input.InputSpec is paddle.static.InputSpec
    assert paddle.autograd.py_layer.PyLayer is paddle.autograd.PyLayer
    assert paddle.framework.core.eager.Tensor is paddle.Tensor
    assert paddle.framework.io.EagerParamBase is nn.Parameter


def test_a_wrapper_of_an_op_in_paddles_style():
    @paddle.jit.to_static(full_graph=True)
    def wrapper(x):
        check_variable_and_dtype(x, "x", ["int32"], "wrapper")
        helper = LayerHelper("twice", x=x)
        with paddle.framework._no_check_dy2st_diff():
            paddle.jit.api.set_dynamic_shape(x, [-1])
        return (
            x * 2 if paddle.in_dynamic_mode() and isinstance(x, Variable) else helper.append_op(type="twice")
        )

    assert wrapper(paddle.ones([1])).tolist() == [2] and convert_dtype(paddle.int64) == "int64"
    with pytest.raises(NotImplementedError, match="'twice'"):
        LayerHelper("twice").append_op(type="twice")
    paddle.enable_static()
    try:
        with (
            paddle.static.program_guard(paddle.static.Program()),
            pytest.raises(TypeError, match="not float32"),
        ):
            check_variable_and_dtype(paddle.static.data("x", [1]), "x", ["int32"], "wrapper")
    finally:
        paddle.disable_static()


def test_a_parameter_from_a_tensor():
    parameter = paddle.base.framework.EagerParamBase.from_tensor(
        paddle.ones([2]), name="gain", trainable=False
    )
    assert (parameter.tolist(), parameter.name, parameter.trainable) == ([1, 1], "gain", False)


def test_switching_the_mode_of_a_captured_function():
    twice, net = paddle.jit.to_static(lambda x: x * 2), paddle.jit.to_static(nn.Dropout(0.5))
    twice.eval(), twice.train(), net.forward.train()
    with pytest.raises(RuntimeError, match=r"call the layer's eval\(\)"):
        net.forward.eval()
    net.eval()
    net.forward.eval()
    assert twice(net(paddle.ones([3]))).tolist() == [2, 2, 2]


def test_the_logging_switches_say_where_to_look():
    with pytest.warns(UserWarning, match="`code`"):
        paddle.jit.set_code_level()
    with pytest.warns(UserWarning, match="explain"):
        paddle.jit.set_verbosity(3)


def test_flops_leaves_the_network_as_it_was(capsys):
    net = paddle.jit.to_static(
        nn.Sequential(nn.Linear(3, 4), nn.Dropout().eval(), nn.Tanh()), full_graph=True
    )
    forward, keys = net.forward, list(net.state_dict())
    assert paddle.flops(net, [2, 3], print_detail=True) == 24
    printed = capsys.readouterr().out
    assert "Tanh has no counter" in printed and re.search(r"\[2, 3\] +\| +\[2, 4\] +\| +16 +\| +24", printed)
    with pytest.raises(ValueError):
        paddle.flops(net, [2, 5])
    assert net.forward is forward and list(net.state_dict()) == keys and not net[0]._forward_post_hooks
    assert [layer.training for layer in net] == [True, False, True]


def test_flops_gives_paddles_figures():
    """Paddle 3.3.1 gave these. Its `flops` fails with NumPy 2.4, so tests/oracle cannot record them."""

    def network():
        return nn.Sequential(
            nn.Conv2D(4, 6, 3, padding=1, groups=2),
            nn.BatchNorm2D(6),
            nn.LeakyReLU(),
            nn.Conv2DTranspose(6, 2, 2, 2, bias_attr=False),
            nn.AvgPool2D(2),
            nn.Tanh(),
            nn.AdaptiveAvgPool2D(3),
            nn.Flatten(),
            nn.Linear(18, 5),
        )

    def count_tanh(layer, inputs, output):
        layer.total_ops += 7 * int(output.numel())

    assert paddle.flops(network(), [2, 4, 8, 7]) == 36872
    assert paddle.flops(network(), [1, 4, 6, 6], {nn.Tanh: count_tanh}) == 12420


def test_the_environment_may_choose_the_older_spelling_of_programs():
    source = "import oarlock; assert not oarlock.framework.use_pir_api()"
    subprocess.run([sys.executable, "-c", source], env=os.environ | {"FLAGS_enable_pir_api": "0"}, check=True)


@pytest.mark.parametrize(
    ("path", "recorded"),
    [
        ("inference.PlaceType", {"UNK": -1, "CPU": 0, "GPU": 1, "XPU": 2, "CUSTOM": 4}),
        ("inference.PrecisionType", {"Float32": 0, "Int8": 1, "Half": 2, "Bfloat16": 3}),
        ("profiler.ProfilerState", {"CLOSED": 0, "READY": 1, "RECORD": 2, "RECORD_AND_RETURN": 3}),
        ("profiler.ProfilerTarget", {"CPU": 0, "GPU": 1, "XPU": 2, "CUSTOM_DEVICE": 3}),
    ],
)
def test_an_enum_has_the_values_recorded_from_paddle(path, recorded):
    assert {member.name: member.value for member in pkgutil.resolve_name(f"paddle.{path}")} == recorded


def test_questions_about_the_build_get_the_answers_recorded_from_paddle():
    assert paddle.version.minor == "3" and paddle.inference.get_version().startswith("version: 3.3.1\n")
    assert paddle.distributed.is_available() and not paddle.is_compiled_with_custom_device("npu")
