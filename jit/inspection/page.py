"""Findings as one HTML page, which needs no script and loads nothing."""

from __future__ import annotations

import html
import io
import keyword
import re
import tokenize
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources

from oarlock.runtime.ir.graph import Location, Value
from oarlock.runtime.ir.types import TensorType

from ..calling.history import CaptureEvent
from ..capture.outside.guards import Topic
from ..wording import counted, place, source_line
from . import text
from .drawing import MOST_CARDS, MOST_DEPTH, Drawing, draw
from .findings import Findings, SourceText
from .kernels import Kernel, is_backward, lines_of, title
from .listing import ListingLine
from .markup import Content, Markup, element, joined
from .outline import Native, OutlineStep, all_steps

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_MOST_LINES, _MOST_OPEN, _MOST_CHIPS = 5000, 40, 4
_LEGEND = {
    "kernel": "kernel",
    "gradient": "kernel of a gradient",
    "host": "host level",
    "control": "branch or loop",
    "plain": "numbers and views: no kernel",
}


def _prose(sentence: str) -> Markup:
    """What is between backticks is code."""
    return joined(element("code", part) if at % 2 else part for at, part in enumerate(sentence.split("`")))


def _table(headings: Sequence[str], rows: Iterable[Sequence[Content]]) -> Markup:
    head = element("tr", [element("th", heading) for heading in headings])
    body = [element("tr", [element("td", cell) for cell in row]) for row in rows]
    return element("div.scroll", element("table", element("thead", head), element("tbody", body)))


def _folded(summary: Content, aside: str, *content: Content, is_open: bool = False) -> Markup:
    head = element("summary", summary, element("span.aside", aside))
    return element("details", head, content, open="" if is_open else None)


def _lines(lines: Sequence[Content]) -> Markup:
    more = f"… and {len(lines) - _MOST_LINES:,} more lines, which this page leaves out"
    return element("pre", joined([*lines[:_MOST_LINES], more if len(lines) > _MOST_LINES else None], "\n"))


def _at(location: Location | None) -> Markup:
    label = element("span.place", place(location), title=location and ascii(str(location))[1:-1])
    return element("div.at", label, " ", element("code", source_line(location)))


def _highlighted(lines: list[str]) -> list[Markup]:
    """Python source, line by line."""
    lines = [line.expandtabs() for line in lines]
    marks: list[list[tuple[int, int, str]]] = [[] for _ in lines]
    kinds = {tokenize.STRING: "string", tokenize.NUMBER: "string", tokenize.COMMENT: "faint"}
    try:
        for kind, word, (row, start), (last, end), _ in tokenize.generate_tokens(
            io.StringIO("\n".join(lines)).readline
        ):
            if row == last and (style := "keyword" if keyword.iskeyword(word) else kinds.get(kind)):
                marks[row - 1].append((start, end, style))
    except (tokenize.TokenError, SyntaxError):  # a lambda's line may be part of a longer statement
        pass
    found = []
    for line, spans in zip(lines, marks):
        parts, done = list[Content](), 0
        for start, end, style in spans:
            parts += [line[done:start], element(f"span.{style}", line[start:end])]
            done = end
        found.append(joined([*parts, line[done:]]))
    return found


def _listing(lines: Sequence[ListingLine]) -> Markup:
    def marked(code: str) -> Iterator[Content]:
        parts = re.split(r"(?:(?<== )|^)( *\w+)(?=\()", code, maxsplit=1)
        return (element("b", part) if at == 1 else part for at, part in enumerate(parts))

    return _lines([joined([marked(code), element("span.faint", note)]) for code, note in text.listed(lines)])


class _Page:
    def __init__(self, findings: Findings) -> None:
        self.findings, self.drawings = findings, list[Drawing]()
        if findings.program is not None:
            backward = [(steps, _gradients(steps)) for steps in findings.passes[1:]]
            self.drawings = draw(
                [(findings.steps, findings.program.graph.results), *backward], findings.names
            )
        self.drawn = {kernel for drawing in self.drawings for kernel in drawing.kernels}

    def _chip(self, kernel: Kernel) -> Markup:
        kind = "gradient" if all(map(is_backward, kernel.nodes)) else "kernel"
        link = f"#{kernel.label}" if kernel in self.drawn else None
        return element(f"a.chip.{kind}", kernel.label, href=link, title=title(kernel.nodes))

    @staticmethod
    def _outcome(event: CaptureEvent) -> list[Content]:
        return [_prose(text.outcome(event)), _at(event.refused_at) if event.refused_at else None]

    def header(self) -> Markup:
        findings, this = self.findings, self.findings.this
        given = [
            joined([f"{name}: " if name else None, element("span.faint", value)])
            for name, value in findings.arguments
        ]
        tone = "bad" if this.refusal else "mixed" if findings.host_lines else "good"
        verdict = [
            element("strong", findings.verdict),
            element("div", _prose(f"Cause of the capture: {this.cause}.")),
        ]
        if this.refusal or this.varying:
            verdict.append(element("div", self._outcome(this)))
        tiles = [
            element("div.tile", element("b", number), words)
            for count, noun in findings.figures
            for number, words in [counted(count, noun).split(" ", 1)]
        ]
        return element(
            "header",
            element("h1", findings.title, element("span.arguments", "(", joined(given, ", "), ")")),
            element(f"div.verdict.{tone}", verdict),
            [element("p.note", _prose(note)) for note in findings.notes],
            element("div.tiles", tiles) if tiles else None,
        )

    def captures(self) -> Iterator[Content]:
        if self.findings.pasts:
            yield element("p.note", _prose(text.so_far(self.findings.stats)))
        for past in self.findings.pasts:
            rows = [
                (
                    str(event.number),
                    [f"{event.call}, from ", element("span.place", place(event.caller))],
                    _prose(event.cause),
                    self._outcome(event),
                )
                for event in past.events
            ]
            yield (
                element("h3", _prose(text.past_title(past))),
                _table(("Capture", "Call", "Cause", "Result"), rows),
            )

    def host_level(self) -> Iterator[Content]:
        if lines := self.findings.host_lines:
            rows = [(_at(at), element("code", text.tally(ops)), _prose(reason)) for at, reason, ops in lines]
            yield _table(("Line", "Nodes", "Why Python runs them"), rows)

    @staticmethod
    def _picture(drawing: Drawing) -> Iterator[Content]:
        yield element("div.canvas", drawing.svg, tabindex=0)
        omissions = []
        if drawing.skipped_steps:
            steps = counted(drawing.skipped_steps, "step")
            omissions.append(f"The drawing stops at {MOST_CARDS:,} boxes, and leaves out {steps}.")
            omissions.append("The table of kernels has them all.")
        if drawing.closed_frames:
            omissions.append(f"Branches and loops nested more than {MOST_DEPTH} deep are closed.")
        if drawing.skipped_wires:
            wires = counted(drawing.skipped_wires, "long wire")
            omissions.append(f"It leaves out {wires}; each box names its operands.")
        if omissions:
            yield element("p.note", " ".join(omissions))

    def graph(self) -> Iterator[Content]:
        if not self.drawings:
            return
        findings = self.findings
        yield element("p.legend", [element(f"span.chip.{kind}", words) for kind, words in _LEGEND.items()])
        yield self._picture(self.drawings[0])
        owners = [step for step in all_steps(findings.steps) if isinstance(step, Native) and step.backward]
        for native, drawing in zip(owners, self.drawings[1:]):
            aside = "runs when a gradient is asked for"
            yield _folded(f"Backward of {native.title.lower()}", aside, self._picture(drawing))
        yield _folded("As captured", counted(len(findings.before), "line"), _listing(findings.before))
        yield _folded("After optimisation", counted(len(findings.after), "line"), _listing(findings.after))

    def kernels(self) -> Iterator[Content]:
        for native in self.findings.natives:
            rows = [
                (
                    self._chip(kernel),
                    element("code.strong", title(kernel.nodes), title=f"Launches: {kernel.routines}"),
                    element("code.faint", text.result_type(self.findings, kernel)),
                    map(_at, lines_of(kernel.nodes)),
                )
                for kernel in native.kernels
            ]
            name, _, aside = text.stretch_title(native).partition(": ")
            table = _table(("", "Fused ops", "Last result", "Source lines"), rows) if rows else None
            notes = [element("p.note", band) for band in text.bands(native)]
            yield _folded(name, aside, table, notes, is_open=len(self.findings.kernels) <= _MOST_OPEN)

    def guards(self) -> Iterator[Content]:
        for topic, guards in self.findings.guards.items():
            lines = [
                joined([guard.subject, element("span.faint", f" {guard.relation} "), guard.expected])
                for guard in guards
            ]
            if topic is Topic.TENSOR:
                lines = [
                    joined([element("b", owner), ", ".join(rest)])
                    for owner, rest in text.by_tensor(guards).items()
                ]
            if lines:
                is_open = topic is not Topic.STRUCTURE and len(lines) <= _MOST_OPEN
                yield _folded(topic.value, counted(len(guards), "guard"), _lines(lines), is_open=is_open)

    def _annotated(self, source: SourceText, marks: dict[tuple[str, int], list[Markup]]) -> Markup:
        rows = []
        for number, line in enumerate(_highlighted(source.written), source.location.line):
            chips = marks.get((source.location.file, number), [])
            more = element("span.faint", f"+{len(chips) - _MOST_CHIPS}") if len(chips) > _MOST_CHIPS else None
            cells = element("td.number", str(number)), element("td.code", line)
            rows.append(element("tr", cells, element("td.marks", chips[:_MOST_CHIPS], more)))
        return element("div.scroll", element("table.source", rows))

    def source(self) -> Iterator[Content]:
        findings, marks = self.findings, dict[tuple[str, int], list[Markup]]()
        problems = [(line.location, "host", line.reason) for line in findings.host_lines]
        for at, word, why in [(findings.this.refused_at, "refused", findings.this.refusal), *problems]:
            if at is not None:
                marks.setdefault(at[:2], [element(f"span.chip.{word}", word, title=ascii(why)[1:-1])])
        for kernel in findings.kernels:
            for line in lines_of(kernel.nodes):
                marks.setdefault(line[:2], []).append(self._chip(kernel))
        for source in findings.sources:
            converted = _folded("After conversion", "", _lines(_highlighted(source.converted.splitlines())))
            name, written = element("code", source.name), self._annotated(source, marks)
            yield _folded(
                name, place(source.location), written, converted, is_open=source in findings.sources[:4]
            )
        if findings.library:
            names = joined([element("code", name) for name in findings.library], ", ")
            yield element("p.note", "Converted from the library: ", names)

    def body(self) -> Markup:
        sections = {
            "Captures": self.captures(),
            "Host level": self.host_level(),
            "Graph": self.graph(),
            "Kernels": self.kernels(),
            "Source": self.source(),
            "Guards": self.guards(),
        }
        filled = {name: content for name, parts in sections.items() if (content := joined(parts))}
        key = lambda name: name.split()[0].lower()
        return element(
            "main",
            self.header(),
            element("nav", [element("a", name, href=f"#{key(name)}") for name in filled]),
            [
                element("section", element("h2", name), content, id=key(name))
                for name, content in filled.items()
            ],
        )


def _gradients(steps: Sequence[OutlineStep]) -> list[Value]:
    """The results of a backward pass, without the flags that say which are present."""
    last = steps[-1]
    return [v for v in last.graph.results if type(v.type) is TensorType] if isinstance(last, Native) else []


def as_page(findings: Findings, base: str = "") -> str:
    """In ASCII, so that it is right in any encoding."""
    style = resources.files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    page = (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f'<meta name="viewport" content="width=device-width, initial-scale=1">{base}'
        f"{element('title', findings.title, ' explained')}<style>\n{style}</style></head>"
        f"<body>{_Page(findings).body()}</body></html>\n"
    )
    return page.encode("ascii", "xmlcharrefreplace").decode()


def as_frame(findings: Findings) -> str:
    """For a notebook. In a frame, neither the page's styles nor its ids meet the notebook's."""
    page = html.escape(as_page(findings, '<base href="about:srcdoc">'))
    style = "width:100%;height:720px;border:1px solid #8884;border-radius:8px;resize:vertical"
    return f'<iframe sandbox="allow-same-origin" title="explain" style="{style}" srcdoc="{page}"></iframe>'
