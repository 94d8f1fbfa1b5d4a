"""The Paddle names that real projects use most, each with its signature in Paddle 3.3.1.

To add a name, put it in signatures.json with the value null, and run this file with Paddle installed.
"""

import inspect
import json
import sys
from pathlib import Path

import paddle

RECORD = Path(__file__).with_name("signatures.json")


def resolve(name):
    found = paddle
    for part in name.removeprefix("paddle.").split("."):
        found = getattr(found, part)
    return found


def _default(value):
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_default, value))}]"
    if isinstance(value, bool | str | None):
        return repr(value)
    return repr(float(value)).removesuffix(".0") if isinstance(value, int | float) else "..."


def describe(item):
    """The parameters as text, such as `x`, `axis=None`, `*` or `**kwargs`; None if there is no signature."""
    try:
        parameters = inspect.signature(item.__init__ if inspect.isclass(item) else item).parameters.values()
    except (TypeError, ValueError):
        return None
    words = []
    for p in list(parameters)[inspect.isclass(item) :]:
        if p.kind is p.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        stars = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
        words.append(stars + p.name + ("" if p.default is p.empty else f"={_default(p.default)}"))
    return words


def recorded():
    return json.loads(RECORD.read_text())


if __name__ == "__main__":
    if paddle.__version__ != "3.3.1" or "oarlock" in sys.modules:
        sys.exit("The signatures have to come from Paddle 3.3.1 itself")
    rows = [f"{json.dumps(name)}: {json.dumps(describe(resolve(name)))}" for name in sorted(recorded())]
    RECORD.write_text("{\n" + ",\n".join(rows) + "\n}\n")
