"""A `Model`'s pair of files: the network's state and the optimiser's."""

from __future__ import annotations

import os
import re
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.core.origin import warn_user
from oarlock.eager.layers import loading
from oarlock.eager.serialization.files import PathLike, file_name
from oarlock.jit.formats import checkpoints
from oarlock.nn import Layer


def save(path: PathLike, network: Layer, optimizer: Any) -> None:
    prefix = file_name(path, "Model.save")
    if optimizer is None:
        checkpoints.save(network.state_dict(), f"{prefix}.pdparams")
    else:
        checkpoints.save_pair(prefix, network.state_dict(), optimizer.state_dict())


def load(path: PathLike, network: Layer, optimizer: Any, skip_mismatch: bool) -> None:
    """Both files are read and checked before anything changes. After a mismatch, the optimiser's is not read."""
    prefix = re.sub(r"\.pd(params|opt)$", "", file_name(path, "Model.load"))
    state, targets = checkpoints.load(f"{prefix}.pdparams"), _targets(network)
    found = loading.match(targets, state, network._saving_casts())
    if found.missing and not skip_mismatch:
        raise ValueError(f"Nothing was loaded from {prefix}.pdparams: " + "; ".join(found.problems))
    if found.missing:
        warn_user("Skipped while loading: " + "; ".join(found.problems))
    if optimizer is not None and not found.missing and os.path.exists(f"{prefix}.pdopt"):
        checkpoints.check_pair(prefix, "Pass reset_optimizer=True to load the weights alone.")
        names = {saved.name: targets[key].name for key, saved in state.items() if key in targets}
        optimizer.set_state_dict(_renamed(checkpoints.load(f"{prefix}.pdopt"), names))
    found.load()


def _targets(network: Layer) -> dict[str, Tensor]:
    """What `save` writes, but the tensors themselves where it writes casts of them."""
    casts = network._saving_casts()
    for cast in casts:
        cast.is_on = False
    try:
        return network.state_dict()
    finally:
        for cast in casts:
            cast.is_on = True


def _renamed(state: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    """An optimiser's keys begin with the names of parameters, which depend on what else the process had built."""

    def renamed(key: str) -> str:
        ends = [match.start() for match in re.finditer("_|$", key)]
        end = next((end for end in reversed(ends) if key[:end] in names), None)
        return key if end is None else names[key[:end]] + key[end:]

    return {
        renamed(key): _renamed(item, names) if key == "master_weights" else item
        for key, item in state.items()
    }
