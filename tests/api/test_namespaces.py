"""`import paddle` through compat, lazy imports, and the small namespaces."""

import importlib
import importlib.metadata
import subprocess
import sys

import paddle
import pytest

import oarlock


def run(source, folder):
    return subprocess.run([sys.executable, "-c", source], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize(
    "name", ["nn", "nn.functional", "base.core", "base.param_attr", "utils.unique_name", "tensor", "version"]
)
def test_paddle_modules_are_oarlock_modules(name):
    ours = importlib.import_module(f"oarlock.{name}")
    assert importlib.import_module(f"paddle.{name}") is ours
    assert ours.__spec__.name == ours.__name__ and ours.__name__.startswith("oarlock.")


def test_other_paths_to_the_same_objects():
    import paddle.vision.models.vgg as vgg

    assert vgg.vgg19 is paddle.vision.vgg19 and vgg.VGG is paddle.vision.models.VGG
    assert (paddle.framework.load, paddle.framework.save) == (paddle.load, paddle.save)
    assert paddle.paddle is paddle


def test_the_c_names_of_the_integer_dtypes():
    assert (paddle.short, paddle.int, paddle.long) == (paddle.int16, paddle.int32, paddle.int64)
    assert "int" not in oarlock.__all__


def test_the_two_versions():
    assert paddle.__version__ == paddle.version.full_version == "3.3.1"
    assert oarlock.__version__ == importlib.metadata.version("oarlock")


def test_the_top_levels_have_the_same_names(monkeypatch):
    names = {}
    exec("from paddle import *", names)
    assert all(names[name] is getattr(oarlock, name) for name in oarlock.__all__)
    monkeypatch.setattr(paddle, "zeros", print)
    assert oarlock.zeros is paddle.zeros is print


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("paddle.no_such_name", AttributeError),
        ("import paddle.no_such_name", ImportError),
        ("import paddle.nn.no_such_name", ImportError),
        ("from paddle import no_such_name", ImportError),
    ],
)
def test_a_missing_name_says_so(source, error):
    with pytest.raises(error, match="no_such_name.*oarlock.*lacks"):
        exec(source)


def test_install_hides_an_installed_paddle_unless_that_is_imported(tmp_path):
    (tmp_path / "paddle").mkdir()
    for name in ("__init__", "nn"):
        (tmp_path / "paddle" / f"{name}.py").touch()
    install = "import oarlock.compat; oarlock.compat.install()"
    assert run(f"{install}; {install}; from paddle.nn import Layer", tmp_path).returncode == 0
    assert "already imported" in run(f"import paddle; {install}", tmp_path).stderr


def test_import_leaves_heavy_modules_for_later(tmp_path):
    loaded = run("import oarlock, sys; print(*sys.modules)", tmp_path).stdout.split()
    assert "oarlock" in loaded
    assert not {"ml_dtypes", "oarlock.vision", "oarlock.io", "oarlock.distribution", "cupy"} & set(loaded)


@pytest.mark.parametrize(
    "call",
    [
        lambda: paddle.set_device("npu"),
        lambda: paddle.device.synchronize("xpu:0"),
    ],
)
def test_other_devices_are_refused(call):
    with pytest.raises(ValueError, match="not supported"):
        call()


def test_an_unsupported_flag_sets_nothing():
    with pytest.raises(ValueError, match="FLAGS_check_nan_inf"):
        paddle.set_flags({"FLAGS_sort_sum_gradient": True, "FLAGS_check_nan_inf": True})
    assert paddle.get_flags("FLAGS_sort_sum_gradient") == {"FLAGS_sort_sum_gradient": False}


def test_old_ir_guard():
    with paddle.pir_utils.OldIrGuard():
        assert not paddle.framework.use_pir_api()
    assert paddle.framework.use_pir_api()


def test_try_import():
    assert paddle.utils.try_import("sys") is sys
    with pytest.raises(ImportError, match="pip install no_such_package"):
        paddle.utils.try_import("no_such_package.part")
