"""Custom ops in C++ are missing. This module only lets programs that mention them start."""

from oarlock.missing import missing_names

__getattr__ = missing_names(__name__)
