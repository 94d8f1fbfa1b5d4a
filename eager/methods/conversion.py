"""The ways between a tensor and the rest of Python."""


class ConversionMethods:
    pass
