"""What the layers compute, as functions without state."""

# ruff: noqa: F403
from typing import TYPE_CHECKING

from .activation import *
from .affine import *
from .attention import *
from .classification import *
from .conv import *
from .dropouts import *
from .lookup import *
from .loss import *
from .norm import *
from .padding import *
from .pooling import *
from .resizing import *
from .scattering import *
from .vectors import *
from .vision import *

if not TYPE_CHECKING:  # a type checker would read a computed list as an empty one
    __all__ = sorted(name for name, value in globals().items() if name[0] != "_" and callable(value))
