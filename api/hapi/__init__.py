"""The high-level API: training loops, and a table of a network's layers."""

from .dynamic_flops import flops
from .model import Model
from .model_summary import summary

__all__ = ["Model", "flops", "summary"]
