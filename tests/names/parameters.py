"""A callable's parameters as text, and whether one such list takes every call that another does."""

import inspect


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


def split(words):
    """The positional parameters and the keyword-only ones."""
    end = next((at for at, word in enumerate(words) if word.startswith("*")), len(words))
    keywords = {word for word in words[end:] if not word.startswith("*")}
    return words[:end], keywords


def name_of(word):
    return word.partition("=")[0]


def _stars(words):
    return {word.count("*") for word in words if word.startswith("*") and word != "*"}


def keeps(old, new):
    """Whether every call of `old` means the same to `new`, which may only add defaults and optional parameters."""
    (positional, keywords), (old_positional, old_keywords) = split(new), split(old)
    kept, rest = positional[: len(old_positional)], {*positional[len(old_positional) :], *keywords}
    return (
        len(kept) == len(old_positional)
        and all(before in (now, name_of(now)) for before, now in zip(old_positional, kept))
        and old_keywords <= rest | set(map(name_of, rest))
        and all("=" in word or word in old_keywords for word in rest)
        and _stars(old) <= _stars(new)
        and (1 not in _stars(old) or kept == positional)  # a new one would take the first of `*args`
    )
