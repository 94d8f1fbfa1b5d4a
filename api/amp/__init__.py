"""Mixed precision. It is active on a GPU, as in Paddle, and on a CPU when bfloat16 is asked for."""

from .casting import auto_cast, is_autocast_enabled
from .decorating import decorate
from .scaling import GradScaler

__all__ = ["GradScaler", "auto_cast", "decorate", "is_autocast_enabled"]
