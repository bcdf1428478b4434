"""The manual as a site: python -m sphinx -c docs . build/site

The pages are the Markdown files as they stand. The navigation is the README's table of them.
"""

import re
import shutil
from pathlib import Path

project = html_title = "fastscale"
extensions = ["myst_parser"]
root_doc = "README"
include_patterns = ["*.md", "docs/**.md"]
myst_heading_anchors = 3
html_theme = "furo"
html_show_copyright = False


def add_navigation(app, name, source):
    if name == root_doc:
        pages = re.findall(r"^\| \[(.*?)\]\((.*?)\.md\)", source[0], re.MULTILINE)
        entries = "".join(f"{title} <{page}>\n" for title, page in pages)
        source[0] += f"\n```{{toctree}}\n:hidden:\n\n{entries}```\n"


def add_index(app, error):
    if error is None:
        shutil.copy(Path(app.outdir, "README.html"), Path(app.outdir, "index.html"))


def setup(app):
    app.connect("source-read", add_navigation)
    app.connect("build-finished", add_index)
