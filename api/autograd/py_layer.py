"""Another path to `PyLayer`."""

from oarlock.eager.autograd.custom import PyLayer, PyLayerContext

__all__ = ["PyLayer", "PyLayerContext"]
