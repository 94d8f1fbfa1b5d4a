"""The layers, a module for each family."""

# ruff: noqa: F403
from typing import TYPE_CHECKING

from .activation import *
from .cells import *
from .container import *
from .conv import *
from .distance import *
from .dropouts import *
from .linear import *
from .lookup import *
from .loss import *
from .norm import *
from .padding import *
from .pooling import *
from .rnn import *
from .scattering import *
from .spectral import *
from .transformer import *
from .vision import *

if not TYPE_CHECKING:  # a type checker would read a computed list as an empty one
    __all__ = sorted(name for name, value in globals().items() if name[0] != "_" and callable(value))
