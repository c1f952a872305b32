"""The address of a published copy of xlaviz, and the installation cells and badges that point to it.

The one setting is `address` under `[tool.xlaviz]` in pyproject.toml. It is empty while there is no address.
"""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from xlaviz.course import notebooks
from xlaviz.course.notebooks import Notebook
from xlaviz.errors import ArgumentError, shown

_GITHUB = re.compile(r"https://github\.com/(\w[\w-]*/\w[\w.-]*?)(?:\.git)?/?(?:@(\w[\w.-]*))?", re.ASCII)
_SETTING = re.compile(r"^(\[tool\.xlaviz\]\n(?:[^\[\n].*\n|\n)*?address *= *).*$", re.MULTILINE)
_BADGES = re.compile(r"<!-- badges -->.*?<!-- /badges -->", re.DOTALL)

_HEADING = "# On Colab, this cell installs xlaviz. Anywhere else it does nothing."
_FIRST_CELL = f"""{_HEADING}
import importlib.util
import sys

if "google.colab" in sys.modules and not importlib.util.find_spec("xlaviz"):
"""
_NO_ADDRESS = """    from glob import glob

    if not glob("xlaviz-*.whl"):
        raise RuntimeError(
            "This notebook has no address to install xlaviz from, and it is not on PyPI. Ask your instructor for "
            "its .whl file, drop that on the Files panel at the left, and run this cell again."
        )
    %pip install --quiet ./xlaviz-*.whl"""
_FOLDED = {"jupyter": {"source_hidden": True}}


class Address(NamedTuple):
    """A GitHub repository, which is what both Colab and Binder can open, and a branch or a tag.

    >>> Address.parse("https://github.com/ada/xlaviz.git")
    Address(repository='ada/xlaviz', ref='main')
    """

    repository: str
    ref: str

    @staticmethod
    def parse(url: str) -> "Address | None":
        if not url:
            return None
        if not (found := _GITHUB.fullmatch(url)):
            raise ArgumentError(f"{shown(url)} is not of the form https://github.com/OWNER/REPOSITORY[@BRANCH].")
        return Address(found[1], found[2] or "main")


def first_cell(address: Address | None) -> str:
    if address is None:
        return _FIRST_CELL + _NO_ADDRESS
    archive = f"https://github.com/{address.repository}/archive/{address.ref}.zip"
    return f'{_FIRST_CELL}    %pip install --quiet "xlaviz @ {archive}"'


def has_first_cell(notebook: Notebook) -> bool:
    return bool(notebook["cells"]) and notebooks.source(notebook["cells"][0]).startswith(_HEADING)


def badges(address: Address | None, notebook: str) -> str:
    """Return the links that open a notebook, given by its path under notebooks/, between their markers."""
    if address is None:
        return "<!-- badges --><!-- /badges -->"
    repository, ref = address
    colab = f"https://colab.research.google.com/github/{repository}/blob/{ref}/notebooks/{notebook}"
    binder = f"https://mybinder.org/v2/gh/{repository}/{ref}?urlpath=lab/tree/xlaviz-course/{notebook}"
    links = (
        f"[![Open in Colab](https://colab.research.google.com/assets/colab-badge.svg)]({colab})",
        f"[![Open in Binder](https://mybinder.org/badge_logo.svg)]({binder})",
    )
    return "\n".join(["<!-- badges -->", *links, "<!-- /badges -->"])


def stamped(notebook: Notebook, address: Address | None, path: str) -> Notebook:
    """Return a notebook with the cell that installs xlaviz and, unless it is an assignment, with badges."""
    cells = list(notebook["cells"])
    if not has_first_cell(notebook):
        cells.insert(0, {"cell_type": "code", "execution_count": None, "id": "install", "metadata": {}, "outputs": []})
    cells[0] = notebooks.with_source(cells[0], first_cell(address)) | {"metadata": _FOLDED}
    title = next((n for n, cell in enumerate(cells) if cell["cell_type"] == "markdown"), None)
    if title is not None and not notebooks.is_assignment(notebook):
        cells[title] = notebooks.with_source(cells[title], badged(notebooks.source(cells[title]), address, path))
    return {**notebook, "cells": cells}


def badged(text: str, address: Address | None, notebook: str) -> str:
    """Put the badges between their markers, or else under the first line."""
    if address and not _BADGES.search(text):
        title, _, rest = text.partition("\n")
        text = f"{title}\n\n{badges(None, notebook)}\n{rest}"
    return _BADGES.sub(lambda _: badges(address, notebook), text)


def setting(root: Path) -> str:
    try:
        return str(tomllib.loads((root / "pyproject.toml").read_text("utf-8"))["tool"]["xlaviz"]["address"])
    except (OSError, KeyError, ValueError):
        raise ArgumentError(
            f"{root} has no pyproject.toml with an address in it. Run this in a course's students/binder folder."
        ) from None


def changes(root: Path, url: str) -> dict[Path, str]:
    """Return the new text of each file of a repository that does not yet agree with an address."""
    return {path: new for path, new in _texts(root, url) if new != path.read_text("utf-8")}


def _texts(root: Path, url: str) -> Iterator[tuple[Path, str]]:
    address = Address.parse(url)
    project = root / "pyproject.toml"
    readme = root / "README.md"
    folder = root / "notebooks"
    yield project, _SETTING.sub(lambda found: f'{found[1]}"{url}"', project.read_text("utf-8"))
    yield readme, badged(readme.read_text("utf-8"), address, "tour.ipynb")
    for path in sorted(folder.rglob("*.ipynb")):
        name = path.relative_to(folder)
        if not notebooks.is_system_file(name):
            yield path, notebooks.text(stamped(notebooks.read(path), address, name.as_posix()))
