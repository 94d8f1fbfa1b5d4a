"""The short-time Fourier transform."""

from oarlock.eager.functions.signal import istft, stft

__all__ = ["istft", "stft"]
