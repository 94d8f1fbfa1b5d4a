"""Which model a predictor runs, and on which device."""

from __future__ import annotations

import enum
import inspect
import os
from collections.abc import Callable
from typing import NoReturn

from oarlock.eager.serialization.files import PathLike

Shapes = dict[str, list[int]]


class PrecisionType(enum.IntEnum):
    """A precision that an engine may lower the model to. oarlock keeps the model's own."""

    Float32 = 0
    Int8 = 1
    Half = 2
    Bfloat16 = 3


def _switch(
    signature: Callable[..., None], flag: str | None = None, value: object = None
) -> Callable[..., None]:
    """A method with the parameters of `signature`, which only sets `flag`: to `value`, or else to its argument."""

    def method(self: Config, *args: object, **kwargs: object) -> None:
        given = inspect.signature(signature).bind(self, *args, **kwargs)
        given.apply_defaults()
        if flag is not None:
            self._flags[flag] = given.args[1] if value is None else value

    method.__doc__ = "Chooses or tunes one of Paddle's engines. It has no effect here."
    return method


def _flag(name: str, default: bool | int) -> Callable[[Config], bool | int]:
    def method(self: Config) -> bool | int:
        """What the switch was last set to."""
        return type(default)(self._flags.get(name, default))  # type: ignore[call-overload]

    return method


def _missing(device: str) -> Callable[..., NoReturn]:
    def method(self: Config, *args: object, **kwargs: object) -> NoReturn:
        """Raises `NotImplementedError`."""
        raise NotImplementedError(f"oarlock runs on the CPU and on NVIDIA GPUs, not on {device}")

    return method


class Config:
    """`Config("m/inference.json", "m/inference.pdiparams")`, `Config("m", "inference")`, `Config("m")`, or a copy.

    The second form gives a folder and the files' common name. The third needs a folder with one model.
    """

    Precision = PrecisionType
    Float32, Int8, Half, Bfloat16 = PrecisionType

    def __init__(self, *model: PathLike | Config) -> None:
        self._folder = self._program = self._parameters = ""
        self._buffers: tuple[bytes, bytes] | None = None
        self._gpu: int | None = None
        self._flags: dict[str, object] = {}
        if len(model) == 1 and isinstance(model[0], Config):
            vars(self).update(vars(model[0]), _flags=dict(model[0]._flags))
        elif model:
            self.set_model(*model)  # type: ignore[arg-type]

    def set_model(self, model: PathLike, params: PathLike | None = None) -> None:
        """Takes the forms of the constructor."""
        first, self._buffers = os.fsdecode(model), None
        if params is None:
            self._folder, self._program, self._parameters = first, "", ""
        elif os.path.isdir(first):
            prefix = os.path.join(first, os.fsdecode(params))
            self._folder, self._program, self._parameters = "", f"{prefix}.json", f"{prefix}.pdiparams"
        else:
            self._folder, self._program, self._parameters = "", first, os.fsdecode(params)

    def set_prog_file(self, path: PathLike) -> None:
        """The `.json`."""
        self._program = os.fsdecode(path)

    def set_params_file(self, path: PathLike) -> None:
        """The `.pdiparams`."""
        self._parameters = os.fsdecode(path)

    def set_model_buffer(
        self, program: bytes | str, program_size: int, params: bytes, params_size: int
    ) -> None:
        """The contents of the `.json` and of the `.pdiparams`, in the place of files."""
        text = program.encode() if isinstance(program, str) else bytes(program)
        self._buffers = text[:program_size], bytes(params or b"")[:params_size]

    def model_dir(self) -> str:
        return self._folder

    def prog_file(self) -> str:
        return self._program

    def params_file(self) -> str:
        return self._parameters

    def model_from_memory(self) -> bool:
        return self._buffers is not None

    def enable_use_gpu(
        self,
        memory_pool_init_size_mb: int,
        device_id: int = 0,
        precision_mode: PrecisionType = PrecisionType.Float32,
    ) -> None:
        """Runs the model on this GPU. The other two arguments have no effect."""
        self._gpu, self._flags["pool"] = device_id, memory_pool_init_size_mb

    def disable_gpu(self) -> None:
        self._gpu = None

    def use_gpu(self) -> bool:
        return self._gpu is not None

    def gpu_device_id(self) -> int:
        return self._gpu or 0

    def summary(self) -> str:
        """The settings that have an effect, a line each."""
        files = {"model_dir": self._folder, "model_file": self._program, "params_file": self._parameters}
        rows = (
            {"model_from_memory": True}
            if self._buffers
            else {key: path for key, path in files.items() if path}
        )
        device = "cpu" if self._gpu is None else f"gpu:{self._gpu}"
        return "\n".join(f"{key}: {value}" for key, value in {**rows, "device": device}.items())

    enable_xpu = _missing("an XPU")
    enable_ipu = _missing("an IPU")
    enable_custom_device = _missing("a custom device")

    # The rest only choose or tune an engine. docs/inference.md lists them.

    enable_mkldnn = enable_onednn = _switch(lambda self: None, "onednn", True)
    disable_mkldnn = disable_onednn = _switch(lambda self: None, "onednn", False)
    mkldnn_enabled = onednn_enabled = _flag("onednn", True)
    enable_mkldnn_bfloat16 = enable_onednn_bfloat16 = _switch(lambda self: None)
    disable_mkldnn_fc_passes = disable_onednn_fc_passes = _switch(lambda self: None)
    enable_mkldnn_int8 = _switch(lambda self, mkldnn_int8_enabled_op_types=frozenset(): None)
    enable_onednn_int8 = _switch(lambda self, onednn_int8_enabled_op_types=frozenset(): None)
    set_mkldnn_cache_capacity = set_onednn_cache_capacity = _switch(lambda self, capacity=0: None)
    set_mkldnn_op = set_onednn_op = set_bfloat16_op = _switch(lambda self, ops: None)
    set_cpu_math_library_num_threads = _switch(lambda self, count: None, "threads")
    cpu_math_library_num_threads = _flag("threads", 1)
    memory_pool_init_size_mb = _flag("pool", 100)

    enable_onnxruntime = _switch(lambda self: None, "onnxruntime", True)
    disable_onnxruntime = _switch(lambda self: None, "onnxruntime", False)
    onnxruntime_enabled = _flag("onnxruntime", False)
    enable_ort_optimization = enable_cinn = exp_enable_use_cutlass = _switch(lambda self: None)
    enable_openvino_engine = _switch(lambda self, inference_precision=PrecisionType.Float32: None)

    def enable_tensorrt_engine(
        self,
        workspace_size: int = 1 << 30,
        max_batch_size: int = 1,
        min_subgraph_size: int = 3,
        precision_mode: PrecisionType = PrecisionType.Float32,
        use_static: bool = False,
        use_calib_mode: bool = True,
        use_cuda_graph: bool = False,
    ) -> None:
        """Has no effect here."""
        self._flags["tensorrt"] = True

    def set_trt_dynamic_shape_info(
        self,
        min_input_shape: Shapes | None = None,
        max_input_shape: Shapes | None = None,
        optim_input_shape: Shapes | None = None,
        disable_trt_plugin_fp16: bool = False,
    ) -> None:
        """Has no effect here."""

    tensorrt_engine_enabled = _flag("tensorrt", False)
    enable_tuned_tensorrt_dynamic_shape = _switch(
        lambda self, shape_range_info_path="", allow_build_at_runtime=True: None
    )
    enable_tensorrt_memory_optim = _switch(
        lambda self, engine_memory_sharing=True, sharing_identifier=0: None
    )
    collect_shape_range_info = set_optim_cache_dir = _switch(lambda self, path: None)
    exp_disable_tensorrt_ops = exp_disable_mixed_precision_ops = _switch(lambda self, ops: None)

    switch_ir_optim = _switch(lambda self, x=True: None, "passes")
    ir_optim = _flag("passes", True)
    enable_new_ir = _switch(lambda self, x=True: None, "pir")
    new_ir_enabled = _flag("pir", True)
    enable_memory_optim = enable_new_executor = use_optimized_model = _switch(lambda self, x=True: None)
    switch_use_feed_fetch_ops = switch_specify_input_names = _switch(lambda self, x=True: None)
    switch_ir_debug = _switch(lambda self, x=True, passes=(): None)
    delete_pass = _switch(lambda self, name: None)
    enable_custom_passes = _switch(lambda self, passes=(), custom_pass_only=False: None)
    set_optimization_level = _switch(lambda self, opt_level=2: None)
    disable_glog_info = _switch(lambda self: None, "quiet", True)
    glog_info_disabled = _flag("quiet", False)
    enable_profile = _switch(lambda self: None)
    use_xpu = _flag("xpu", False)
