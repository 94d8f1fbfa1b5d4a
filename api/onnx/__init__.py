"""Export to ONNX. It needs the `onnx` extra."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence

from oarlock.eager.core.origin import warn_user
from oarlock.eager.serialization import files
from oarlock.jit.formats import exporting
from oarlock.utils import try_import

__all__ = ["export"]

_DEFAULT_OPSET = 9  # Paddle's, which also takes a later one when the model needs it


def export(
    layer: Callable[..., object],
    path: str | os.PathLike[str],
    input_spec: Sequence[object] | None = None,
    opset_version: int = _DEFAULT_OPSET,
    **configs: object,
) -> None:
    """Writes a Layer, in evaluation mode, or a function to the file `path + ".onnx"`.

    `input_spec` is as for `jit.save`; a size of None stays open. The file has the first opset from `opset_version`
    on that can express the model, and at least 14. The only config is `enable_onnx_checker`, which is on by default.
    What ONNX cannot express is an `ExportError`. An earlier file is replaced only by a complete one.
    """
    onnx = try_import("onnx", "oarlock.onnx.export needs the onnx package: `pip install 'oarlock[onnx]'`.")
    from oarlock.jit.formats.onnx.model import OPSETS, to_model

    checks = configs.pop("enable_onnx_checker", True)
    if configs:
        raise ValueError(f"onnx.export: the config {next(iter(configs))!r} is not supported")
    if type(opset_version) is not int or not 1 <= opset_version <= OPSETS[-1]:
        raise ValueError(
            f"onnx.export: opset_version must be an int from 1 to {OPSETS[-1]}, not {opset_version!r}"
        )
    name = files.file_name(path, "onnx.export") + ".onnx"

    model = to_model(exporting.export(layer, input_spec, keeps_aliases=False), opset_version)
    version, content = model.opset_import[0].version, model.SerializeToString()
    if checks:
        onnx.checker.check_model(content)
    if opset_version not in (version, _DEFAULT_OPSET):
        message = (
            f"onnx.export: the model is written in opset {version}, because it cannot be in {opset_version}"
        )
        warn_user(message)
    with files.replacing(name) as (stream,):
        stream.write(content)
