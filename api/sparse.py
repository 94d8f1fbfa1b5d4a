"""Sparse tensors are missing. This module only lets programs that mention them start."""

from .missing import missing_names

__getattr__ = missing_names(__name__)
