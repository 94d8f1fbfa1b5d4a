"""Shape changes, indexing, searching and linear algebra as methods and operators."""


class StructureMethods:
    pass
