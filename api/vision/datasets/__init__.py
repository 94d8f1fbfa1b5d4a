"""Readers of well-known image datasets, and of folders of images."""

from .folders import DatasetFolder, ImageFolder
from .published import MNIST, Cifar10, Cifar100, FashionMNIST

__all__ = ["MNIST", "Cifar10", "Cifar100", "DatasetFolder", "FashionMNIST", "ImageFolder"]
