"""The page stands alone, keeps the user's text as text, and draws any graph without overlaps."""

import itertools
import random
import runpy
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

import oarlock as paddle
from oarlock import jit
from oarlock.jit.inspection import drawing, layout

TAGS = """html head meta title style body main header nav section div span p a b strong code pre h1 h2 h3 details
summary table thead tbody tr th td svg g rect path text tspan""".split()
HOSTILE = """</title></svg></pre><script>alert("&amp;")</script><img src=x onerror='1'>]]>-->"""


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.html = [], "", html
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def values(self, name):
        return [attrs[name] for _, attrs in self.tags if name in attrs]

    def drawing(self):
        return ElementTree.fromstring(self.html[self.html.index("<svg") : self.html.index("</svg>") + 6])

    def check(self):
        assert self.html.isascii() and {tag for tag, _ in self.tags} <= set(TAGS)
        assert not [name for _, attrs in self.tags for name in attrs if name.startswith(("on", "src"))]
        assert "url(" not in self.html and "@import" not in self.html
        ids = self.values("id")
        assert len(ids) == len(set(ids)) and set(self.values("href")) <= {f"#{id}" for id in ids}
        return self


def settle(x):
    while x.sum() > 1:
        if x.max() > 2:
            x = x / 2
        else:
            x = x.tanh()
    return x


@pytest.fixture(scope="module")
def explanation():
    return jit.explain(settle, paddle.ones([3]))


def test_regions_and_kernels_are_nested_boxes(explanation):
    page = Page(explanation.html()).check()
    loop, branch = page.drawing().findall(".//g[@class='frame control native']")
    assert branch in loop.iter() and "while x.sum() > 1:" in "".join(loop.find("text").itertext())
    assert "if x.max() > 2:" in "".join(branch.find("text").itertext())
    then, otherwise = ["".join(card.itertext()) for card in branch.findall(".//g[@class='card kernel']")]
    assert "x = x / 2" in then and "x = x.tanh()" in otherwise
    assert {kernel.label for kernel in explanation._findings.kernels} <= set(page.values("id"))
    assert "prefers-color-scheme: dark" in page.text


def test_a_notebook_gets_the_page_in_a_frame_that_runs_no_script(explanation):
    ((tag, attrs),) = Page(explanation._repr_html_()).tags
    assert tag == "iframe" and "allow-scripts" not in attrs["sandbox"]
    assert Page(attrs["srcdoc"]).text == Page(explanation.html()).text


def test_saving(explanation, tmp_path):
    explanation.save(path := tmp_path / "a pagé.html")
    assert path.read_text() == explanation.html()
    with pytest.raises(TypeError, match="a path is a string"):
        explanation.save(3)


def test_hostile_names_and_strings_stay_text(tmp_path):
    path = tmp_path / """<b onload="1">'&.py"""
    path.write_text(
        f"def f(table, word):\n    x = [*table.values()][0]\n    print(word)\n    return x.tanh()  # {HOSTILE}\n"
    )
    function = runpy.run_path(str(path))["f"]
    function.__qualname__ = nasty = HOSTILE + "\x1b[2J\u202e\ud800\0 = \n名"
    captured, table = jit.to_static(function), {nasty: paddle.ones([3])}
    captured(table, "<i>\x1b")
    explanation = jit.explain(captured, table, "<u>`")
    page = Page(explanation.html()).check()
    for text in (page.text, str(explanation)):
        assert f"# {HOSTILE}"[:30] in text and path.name in text and "was '<i>\\x1b', and is now '<u>" in text
        assert (
            HOSTILE + "\\x1b[2J\\u202e\\ud800\\x00 = \\n名" in text and text.replace("\n", "").isprintable()
        )
    assert HOSTILE in "".join(page.drawing().itertext())
    assert [tag for tag, _ in Page(explanation._repr_html_()).tags] == ["iframe"]


def test_a_large_graph_is_capped_and_says_so():
    def long(x):
        for _ in range(256):
            x = x.exp()
            x = x.sin()
            x = x.cos()
            x = x.abs()
        return x

    def deep(x, depth=drawing.MOST_DEPTH + 2):
        return deep(x + 1, depth - 1) if depth and x[0] else x

    explain = lambda f: Page(
        jit.explain(jit.to_static(f, backend="reference"), paddle.ones([3])).html()
    ).check()
    page = explain(long)
    assert len(page.drawing().findall(".//g[@class='item']")) == drawing.MOST_CARDS + 1
    assert f"stops at {drawing.MOST_CARDS:,} boxes, and leaves out 26 steps" in page.text
    page = explain(deep)
    assert len(page.drawing().findall(".//g[@class='frame control host']")) == drawing.MOST_DEPTH
    assert "deep are closed" in page.text


@pytest.mark.parametrize("seed", range(10))
def test_no_box_overlaps_another_or_a_wire(seed):
    rng = random.Random(seed)
    sizes = [(rng.uniform(40, 450), rng.uniform(20, 200)) for _ in range(50)]
    sources = [rng.sample(range(at), min(at, rng.randrange(4))) for at in range(len(sizes))]
    width, height, corners, wires, left_out = layout.arrange(sizes, sources, 1000)
    boxes = [(x, y, x + w, y + h) for (x, y), (w, h) in zip(corners, sizes)]
    meet = lambda a, b: a[0] < b[2] - 0.1 and b[0] < a[2] - 0.1 and a[1] < b[3] - 0.1 and b[1] < a[3] - 0.1
    assert all(-0.1 < x0 and x1 < width + 0.1 and y1 < height + 0.1 for x0, _, x1, y1 in boxes)
    assert not any(itertools.starmap(meet, itertools.combinations(boxes, 2)))
    assert len(wires) > 20 and len(wires) + left_out == sum(map(len, sources))
    for source, points in wires:
        for (x0, y0), (x1, y1) in itertools.pairwise(points):
            assert y0 <= y1 and not any(meet((min(x0, x1), y0, max(x0, x1), y1), box) for box in boxes)
        x, y = points[-1]
        assert any(y == box[1] and box[0] < x < box[2] and source in own for box, own in zip(boxes, sources))
