"""The Python examples of each page run, in order and in one namespace, and its links lead somewhere."""

import re
import runpy
import subprocess
import sys

import pytest
from pages import ROOT, script_of

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
WITH_EXAMPLES = [page for page in PAGES if script_of(page).strip()]


def prose_of(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text(encoding="utf-8"))


def links_of(page):
    """Each link within the repository, as a path and an anchor."""
    links = re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose_of(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in links]


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_readme_links_to_every_page():
    assert {*ROOT.glob("docs/**/*.md")} <= {path for path, _ in links_of(ROOT / "README.md")}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_cited_paths_exist(page):
    for path, anchor in links_of(page):
        assert path.exists() and (not anchor or anchor in anchors_of(path)), f"{path}#{anchor}"
    folders = "api|eager|jit|runtime|tests|samples|benchmarks|tools"
    cited = re.findall(rf"(?<![\w/.])(?:{folders})/[\w/.]*\w", page.read_text(encoding="utf-8"))
    assert [path for path in cited if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_block_is_run_or_is_not_python(page):
    fences = re.findall(r"(?m)^ *```(.*)", page.read_text(encoding="utf-8"))
    assert set(fences[::2]) <= {"python", "sh", "text"}
    assert ("python" in fences) == (page in WITH_EXAMPLES)


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    script = tmp_path / f"{page.stem}_examples.py"  # a real file, in which to_static finds the source
    script.write_text(script_of(page), encoding="utf-8")
    run = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_the_reference_describes_each_public_function_and_class_once(tmp_path):
    """Of the pages that Sphinx is given. `make docs` checks that it can read them."""
    builder = runpy.run_path(str(ROOT / "tools" / "build_docs.py"))
    builder["Reference"]().write(tmp_path / "reference")
    described, members = [], {}
    for page in (tmp_path / "reference").glob("*.rst"):
        for kind, name, listed in re.findall(
            r"(?m)^\.\. (\w+):: (\S+)(?:\n +:members: (.*))?", page.read_text()
        ):
            if kind.endswith("module"):
                module = name
            else:
                described.append(id(builder["resolve"](f"{module}.{name}")))
                members[f"{module}.{name}"] = listed.split(", ")
    for module, names in builder["surface"]().items():
        for name in names if module not in builder["CLASSES"] else ():
            item = builder["resolve"](f"{module}.{name}")
            if callable(item) and "oarlock" in str(getattr(item, "__module__", "")):
                assert described.count(id(item)) == 1, f"{module}.{name}"
    assert "forward" in members["oarlock.nn.Linear"] and "state_dict" not in members["oarlock.nn.Linear"]
    assert "state_dict" in members["oarlock.nn.Layer"] and "stats" in members["oarlock.jit.StaticFunction"]
