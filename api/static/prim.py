"""The switches that choose how gradients show in a program. They change no number."""

from oarlock.jit.static.gradients import prim


def _checked(value: bool) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"a prim switch takes True or False, not {value!r}")
    return value


def _set_prim_backward_enabled(value: bool, print_flag: bool = False) -> None:
    """With True, gradients are appended as primitives instead of one `*_grad` operation each."""
    prim.backward = _checked(value)
    if print_flag:
        print("backward prim enabled:", value)


def _set_prim_forward_enabled(value: bool, print_flag: bool = False) -> None:
    """Paddle needs this to expand composites such as softmax. Here compiling always does, so it is only kept."""
    prim.forward = _checked(value)
    if print_flag:
        print("forward prim enabled:", value)


def _set_prim_all_enabled(value: bool, print_flag: bool = False) -> None:
    prim.forward = prim.backward = _checked(value)
    if print_flag:
        print("all prim enabled:", value)


def _is_bwd_prim_enabled() -> bool:
    return prim.backward


def _is_fwd_prim_enabled() -> bool:
    return prim.forward


def _is_all_prim_enabled() -> bool:
    return prim.forward and prim.backward
