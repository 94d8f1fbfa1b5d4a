"""Optimisers, and in `lr` the schedules for their learning rates."""

from . import lr
from .first_order import SGD, Adadelta, Adagrad, Adam, Adamax, AdamW, Momentum, RMSProp
from .lbfgs import LBFGS
from .optimizer import Optimizer
from .variants import ASGD, Lamb, NAdam, RAdam, Rprop

__all__ = [
    "ASGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "LBFGS", "Lamb", "Momentum", "NAdam",
    "Optimizer", "RAdam", "RMSProp", "Rprop", "SGD", "lr",
]  # fmt: skip
