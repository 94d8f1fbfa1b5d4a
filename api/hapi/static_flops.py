"""The table that `flops` prints, under the path that PaddleSeg imports it from."""

from __future__ import annotations

from collections.abc import Sequence


class Table:
    def __init__(self, table_heads: Sequence[str]) -> None:
        self._rows = [list(table_heads)]

    def add_row(self, row_str: Sequence[object]) -> None:
        if len(row_str) != len(self._rows[0]):
            raise ValueError(f"the table has {len(self._rows[0])} columns, but the row has {len(row_str)}")
        self._rows.append(list(map(str, row_str)))

    def print_table(self) -> None:
        widths = [max(map(len, column)) + 2 for column in zip(*self._rows)]
        rule = "+".join(["", *("-" * width for width in widths), ""])
        heading, *lines = ("|".join(["", *map(str.center, row, widths), ""]) for row in self._rows)
        print(rule, heading, rule, *lines, rule, sep="\n")
