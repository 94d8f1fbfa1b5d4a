"""Optimisers, and in `lr` the schedules for their learning rates."""

from . import lr
from .first_order import SGD, Adadelta, Adagrad, Adam, Adamax, AdamW, Momentum, RMSProp
from .lbfgs import LBFGS
from .optimizer import Optimizer

__all__ = [
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Momentum",
    "Optimizer",
    "RMSProp",
    "lr",
]
