"""The passes behind `oarlock.func`. Each takes a pure function, as `purity.py` makes one, and gives another."""
