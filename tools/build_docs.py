"""Builds the manual and the API reference with Sphinx: python tools/build_docs.py FOLDER [options of sphinx-build]

The pages are written to be read in the repository, so they are copied, and the README's tables become the menu.
The reference has what tests/names/public.py counts as public. An object with several paths is described at one of
them, and the others link to it.
"""

import inspect
import re
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests" / "names"))

from public import CLASSES, members, resolve, surface  # noqa: E402

# Modules that repeat others' names, under Paddle's longer or older paths. They come last as an object's home.
SECOND_PATHS = re.compile(
    r"oarlock\.(tensor|hapi|base|fluid|framework|pir|_C_ops|nn\.layer|io\.dataloader)\b"
    r"|.*\.(backward_utils|ir_backward|hybrid_parallel_util|control_flow|resnet|decode)$"
)
OWN = ["oarlock.jit", "oarlock.func", "oarlock.testing", "oarlock.compat"]
INTRODUCTION = """\
# API reference

These pages are generated from the code, and list every public name. Where a function is Paddle's, its description is
brief: Paddle 3.3's own reference applies, with the differences in [Coming from Paddle](../docs/paddle.md).
"""
OTHER_PATHS = "These modules serve code that imports from Paddle's longer, older or internal paths.\n\n"


def toctree(caption: str, pages: list[str], option: str) -> str:
    return "\n".join(["", "```{toctree}", f":caption: {caption}", option, "", *pages, "```", ""])


def front_page() -> str:
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    for caption, rows in re.findall(r"(?m)^\| (\w+) \| \|\n((?:\|.*\n)+)", text):
        pages = [f"{title} <{page}>" for title, page in re.findall(r"(?m)^\| \[(.*?)\]\((.*?)\.md\)", rows)]
        first = ["reference/index"] if caption == "Reference" else []
        text += toctree(caption, [page.replace("`", "") for page in first + pages], ":hidden:")
    return text.replace("**API reference**", "[API reference](reference/index.md)")


def labelled(pages: list[str]) -> list[str]:
    return [f"{page.removeprefix('oarlock.')} <{page}>" for page in pages]


def heading(title: str, rule: str) -> str:
    return f"{title}\n{rule * len(title)}\n\n"


def links(owner: str, names: list[str]) -> str:
    return "".join(f":py:obj:`~{owner}.{name}`\n" for name in names) + "\n"


class Reference:
    def __init__(self) -> None:
        public = {module: names for module, names in surface().items() if module not in CLASSES}
        self.homes: dict[int, str] = {}
        self.names = {module: sorted(public[module], key=str.lower) for module in sorted(public)}
        for module in sorted(
            public, key=lambda name: (bool(SECOND_PATHS.match(name)), name.count("."), name)
        ):
            items = {name: resolve(f"{module}.{name}") for name in self.names[module]}
            for name in sorted(items, key=lambda name: getattr(items[name], "__name__", name) != name):
                if callable(items[name]) and "oarlock" in str(getattr(items[name], "__module__", "")):
                    self.homes.setdefault(id(items[name]), f"{module}.{name}")

    def class_entry(self, cls: type, name: str) -> str:
        """It lists the members that no public base class, and no class of another library, has an entry for."""
        bases = [b for b in cls.__mro__[1:] if id(b) in self.homes or not b.__module__.startswith("oarlock")]
        own = [vars(b) for b in cls.__mro__ if not any(issubclass(base, b) for base in bases)]
        listed = [
            member
            for member in members(cls)
            if any(member in space for space in own)
            and (inspect.isroutine(item := getattr(cls, member)) or inspect.isdatadescriptor(item))
        ]
        text = f".. auto{'exception' if issubclass(cls, BaseException) else 'class'}:: {name}\n"
        if listed:
            text += f"   :members: {', '.join(listed)}\n   :undoc-members:\n"
        if parent := next((self.homes[id(base)] for base in bases if id(base) in self.homes), None):
            text += f"\n   A subclass of :py:obj:`{parent}`.\n"
        return text + "\n"

    def entry(self, module: str, name: str) -> tuple[str, str]:
        """The section of the module's page that a name goes in, and its text there."""
        item = resolve(path := f"{module}.{name}")
        if inspect.ismodule(item):
            return "Modules", f":py:mod:`{name} <{item.__name__}>`\n"
        if not callable(item):
            return "Values", f"``{name}``\n"
        if (home := self.homes.get(id(item))) is None:
            return "From Python", f"``{name}``\n"
        if home != path or path in CLASSES:
            return "Other names", f":py:obj:`{name} <{home}>`\n"
        if inspect.isclass(item):
            return "Classes", self.class_entry(item, name)
        return "Functions", f".. autofunction:: {name}\n\n"

    def page(self, module: str) -> tuple[str, bool]:
        """Its text, and whether it describes anything itself."""
        parts, index = defaultdict(list), []
        for name in self.names[module]:
            section, text = self.entry(module, name)
            parts[section].append(text)
            if section in ("Functions", "Classes"):
                index.append(name)
        text = heading(module, "=") + f".. automodule:: {module}\n\n" + links(module, index)
        for section in ("Modules", "Values", "From Python", "Other names"):
            if section in parts:
                text += f"**{section}:**\n{''.join(parts[section])}\n"
        for section in ("Functions", "Classes"):
            if section in parts:
                text += heading(section, "-") + "".join(parts[section])
        return text, bool(index)

    def write(self, folder: Path) -> None:
        pages, others = {}, heading("Other paths", "=") + OTHER_PATHS
        for module in self.names:
            text, is_home = self.page(module)
            if is_home and not SECOND_PATHS.match(module):
                pages[module] = text
            else:  # each heading goes one level down
                others += re.sub(
                    r"(?m)^(=+|-+)$", lambda rule: rule[0].replace("-", "~").replace("=", "-"), text
                )
        for path in CLASSES:
            module, _, name = path.rpartition(".")
            pages[path] = heading(path, "=") + f".. currentmodule:: {module}\n\n"
            pages[path] += links(path, members(resolve(path))) + self.class_entry(resolve(path), name)
        folder.mkdir()
        for name, text in (pages | {"other": others}).items():
            (folder / f"{name}.rst").write_text(text, encoding="utf-8")
        menus = toctree("Capture, transforms and checks", labelled(OWN), ":maxdepth: 1")
        menus += toctree("Paddle's API", [*labelled(sorted(pages.keys() - OWN)), "other"], ":maxdepth: 1")
        (folder / "index.md").write_text(INTRODUCTION + menus, encoding="utf-8")


def main(target: str, *options: str) -> int:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder)
        shutil.copytree(ROOT / "docs", source / "docs")
        for page in ("CHANGELOG.md", "CONTRIBUTING.md"):
            shutil.copy(ROOT / page, source)
        (source / "index.md").write_text(front_page(), encoding="utf-8")
        Reference().write(source / "reference")
        sphinx = [sys.executable, "-m", "sphinx", "--quiet", "--fail-on-warning", "--fresh-env", *options]
        status = subprocess.call([*sphinx, "--conf-dir", ROOT / "docs", source, target])
    print(f"Open {Path(target, 'index.html')}")
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
