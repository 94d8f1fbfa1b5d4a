"""`from leaves import leaf`."""

import numpy as np

import oarlock


def leaf(values):
    return oarlock.to_tensor(np.asarray(values), stop_gradient=False)
