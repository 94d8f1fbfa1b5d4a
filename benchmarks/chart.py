"""Draws docs/performance.svg from the tables of steps in docs/performance.md: python chart.py"""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
LEFT, TOP, ROW, UNIT = 100, 44, 30, 46  # pixels; UNIT is a ratio of 1
COLOURS = ("#1f6feb", "#9cc3ff")


def ratios(page):
    """For each size, each workload's ratio. They are the last two columns."""
    tables = "".join(re.findall(r"^\| Workload .*\n((?:\|.*\n)+)", page, re.MULTILINE))
    rows = re.findall(r"^\| (\w+) \|.* ([\d.]+) \| ([\d.]+) \|$", tables, re.MULTILINE)
    return [{name: found[size] for name, *found in rows} for size in (0, 1)]


def label(x, y, text, anchor="start"):
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{text}</text>'


def drawing(sizes):
    longest = int(max(float(ratio) for size in sizes for ratio in size.values())) + 1
    width, bottom = LEFT + longest * UNIT + 30, TOP + len(sizes[0]) * ROW
    parts = [f'<rect width="{width}" height="{bottom + 28}" fill="white"/>']
    parts.append(label(LEFT, 16, "Time of the fastest peer / time of oarlock"))
    for tick in range(longest + 1):
        x, colour = LEFT + tick * UNIT, "#444" if tick == 1 else "#e4e4e4"
        parts += [
            f'<path d="M{x} {TOP - 4}V{bottom}" stroke="{colour}"/>',
            label(x, bottom + 16, tick, "middle"),
        ]
    for at, (size, colour) in enumerate(zip(sizes, COLOURS)):
        parts.append(f'<rect x="{LEFT + 80 * at}" y="24" width="10" height="10" fill="{colour}"/>')
        parts.append(label(LEFT + 80 * at + 14, 33, f"size {at}"))
        for row, ratio in enumerate(size.values()):
            y, length = TOP + row * ROW + 13 * at, float(ratio) * UNIT
            parts.append(f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="12" fill="{colour}"/>')
            parts.append(label(LEFT + length + 4, y + 10, ratio))
    parts += [label(LEFT - 8, TOP + row * ROW + 17, name, "end") for row, name in enumerate(sizes[0])]
    frame = f'width="{width}" height="{bottom + 28}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *parts, "</svg>\n"])


if __name__ == "__main__":
    (DOCS / "performance.svg").write_text(drawing(ratios((DOCS / "performance.md").read_text())))
