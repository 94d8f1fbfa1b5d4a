"""Importing a package that the user may not have installed."""

import importlib
from types import ModuleType

_DISTRIBUTIONS = {"cv2": "opencv-python", "PIL": "pillow", "sklearn": "scikit-learn", "yaml": "pyyaml"}


def try_import(module_name: str, err_msg: str | None = None) -> ModuleType:
    """The module of this name. If it is missing, the ImportError says `err_msg` or what to install."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        package = module_name.partition(".")[0]
        advice = f"Cannot import {module_name}. Try `pip install {_DISTRIBUTIONS.get(package, package)}`."
        raise ImportError(err_msg or advice, name=module_name) from error
