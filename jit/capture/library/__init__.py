"""The parts of oarlock that capture gives a meaning of its own: gradients, hooks, and lists of tensors."""
