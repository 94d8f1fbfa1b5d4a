"""Cases written once against `paddle`, recorded with Paddle itself and replayed on oarlock. See README.md."""

from .declaring import Cases
from .inputs import array, booleans, frozen, integers, normal, positive, uniform

__all__ = ["Cases", "array", "booleans", "frozen", "integers", "normal", "positive", "uniform"]
