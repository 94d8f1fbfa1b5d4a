"""Sphinx's settings. `make docs` uses them, through tools/build_docs.py."""

import oarlock

project, release = "oarlock", oarlock.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

myst_heading_anchors = 4  # the anchors that GitHub gives, which the pages link to

default_role = "literal"  # docstrings put code between single backticks
autodoc_typehints = "none"  # most annotations name internal types
napoleon_use_ivar = True
napoleon_use_rtype = False
toc_object_entries = False  # with thousands of them in the menu's tree, the build takes minutes

html_theme = "furo"
html_title = f"oarlock {release}"
html_copy_source = html_show_copyright = False
