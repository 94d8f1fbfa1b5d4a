"""Findings as plain text. The sentences that the page shares are here too."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from ..calling.history import CaptureEvent
from ..capture.outside.guards import Demand, Topic
from ..execution.stats import Stats
from ..wording import aligned, counted, cut, place, places, printable, source_line
from .findings import Findings, Past
from .kernels import Kernel, is_backward, lines_of, title, with_pass
from .listing import ListingLine
from .outline import Native

_NOTE_COLUMN = 76
_MOST_VARYING = 6


def signature(findings: Findings) -> str:
    given = (f"{name}: {value}" if name else value for name, value in findings.arguments)
    return f"{findings.title}({', '.join(given)})"


def so_far(stats: Stats) -> str:
    counts = (
        counted(stats.calls, "call"),
        counted(stats.captures, "graph"),
        counted(stats.eager_calls, "eager call"),
    )
    return f"So far: {', '.join(counts)}." if stats.calls else "It has not been called under `to_static`."


def outcome(event: CaptureEvent) -> str:
    if event.refusal is not None:
        return f"No graph: {event.refusal}."
    inputs = ", ".join(f"`{path}`" for path in event.varying[:_MOST_VARYING])
    if len(event.varying) > _MOST_VARYING:
        inputs += f" and {len(event.varying) - _MOST_VARYING} more"
    return f"A graph for any {inputs}." if event.varying else "A graph."


def past_title(past: Past) -> str:
    title = f"`{past.title}`"
    if past.depth:
        title += ", a piece or a callee of a function that has no one graph"
    if past.forgotten:
        title += f" (without the first {counted(past.forgotten, 'capture')})"
    return title


def stretch_title(native: Native) -> str:
    workspace = f", a workspace of {native.workspace_bytes:,} bytes" if native.workspace_bytes else ""
    return f"{native.title}: {counted(len(native.kernels), 'kernel')}{workspace}"


def bands(native: Native) -> Iterator[str]:
    for kernel in native.kernels:
        if kernel.band[:1] == [kernel]:
            members = ", ".join(member.label for member in kernel.band)
            yield f"{members} take turns on some rows at a time, so that their data stays in the cache."


def result_type(findings: Findings, kernel: Kernel) -> str:
    return ", ".join(map(findings.names.type, kernel.nodes[-1].results[:1]))


def tally(ops: Sequence[str]) -> str:
    return ", ".join(f"{name} x{count}" if count > 1 else name for name, count in Counter(ops).items())


def by_tensor(guards: Iterable[Demand]) -> dict[str, list[str]]:
    """Each tensor's path, with the rest of each guard on it, such as `.dtype == float32`."""
    grouped: dict[str, list[str]] = {}
    for guard in guards:
        owner = guard.subject.rpartition(".")[0]
        grouped.setdefault(owner, []).append(str(guard)[len(owner) :])
    return grouped


def listed(lines: Iterable[ListingLine]) -> Iterator[tuple[str, str]]:
    """Each line's code, padded if a comment follows, and that comment."""
    for depth, code, note in lines:
        code = printable("  " * depth + code)
        yield (code.ljust(_NOTE_COLUMN), f"  # {printable(note)}") if note else (code, "")


def _refusal_line(event: CaptureEvent) -> list[str]:
    at = event.refused_at
    return [f"  {place(at)}, in {at.function}:  {source_line(at)}"] if at else []


def _summary(findings: Findings) -> Iterator[str]:
    yield from (signature(findings), findings.verdict)
    yield f"  Cause of the capture: {findings.this.cause}."
    if findings.this.refusal is not None or findings.this.varying:
        yield from (f"  {line}" for line in (outcome(findings.this), *_refusal_line(findings.this)))
    if findings.figures:
        yield ", ".join(itertools.starmap(counted, findings.figures)) + "."
    yield from (so_far(findings.stats), *findings.notes)


def _captures(findings: Findings) -> Iterator[str]:
    for past in findings.pasts:
        lines = [f"{past_title(past)}:"]
        for event in past.events:
            lines.append(f"  {event.number}. Call {event.call}, from {place(event.caller)}: {event.cause}.")
            lines += [f"     {line}" for line in (outcome(event), *_refusal_line(event))]
        yield from ("  " * past.depth + line for line in lines)


def _host_level(findings: Findings) -> Iterator[str]:
    for location, reason, ops in findings.host_lines:
        yield from (f"{place(location)}  {source_line(location)}", f"  {tally(ops)}: {reason}")


def _kernels(findings: Findings) -> Iterator[str]:
    for native in findings.natives:
        rows = []
        for kernel in native.kernels:
            lines = lines_of(kernel.nodes)
            at = with_pass(places(lines), all(map(is_backward, kernel.nodes)))
            code = " | ".join(filter(None, map(source_line, lines[:3])))
            rows.append(
                [kernel.label, title(kernel.nodes), result_type(findings, kernel), at, cut(code, 100)]
            )
        yield stretch_title(native)
        yield from (f"  {line}" for line in (*aligned(rows), *bands(native)))


def _guards(findings: Findings) -> Iterator[str]:
    for topic, guards in findings.guards.items():
        if guards and topic is Topic.STRUCTURE:
            yield f"{topic.value}: {counted(len(guards), 'guard')}, listed on the HTML page"
        elif guards:
            yield f"{topic.value}:"
            if topic is Topic.TENSOR:
                yield from (f"  {owner}{', '.join(rest)}" for owner, rest in by_tensor(guards).items())
            else:
                yield from (f"  {guard}" for guard in guards)


def _sources(findings: Findings) -> Iterator[str]:
    for source in findings.sources:
        yield from (f"# {source.name}, {place(source.location)}", *source.converted.splitlines(), "")
    if findings.library:
        yield f"Converted from the library: {', '.join(findings.library)}"


def as_text(findings: Findings) -> str:
    sections = {
        "Captures and fallbacks so far": _captures(findings),
        "Host level": _host_level(findings),
        "Kernels": _kernels(findings),
        "Guards": _guards(findings),
        "Graph as captured": map("".join, listed(findings.before)),
        "Graph after optimisation": map("".join, listed(findings.after)),
        "Converted source": _sources(findings),
    }
    lines = list(_summary(findings))
    for heading, section in sections.items():
        if body := list(section):
            lines += ["", heading, "-" * len(heading), *body]
    return "\n".join(map(printable, lines)).rstrip()
