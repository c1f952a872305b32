"""The students' edition of xlaviz: a wheel, and a repository for Binder, without solutions or hidden tests."""

import hashlib
import io
import json
import zipfile
from base64 import urlsafe_b64encode
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

from xlaviz import resources
from xlaviz.course import address, handout, notebooks

FOLDER = Path("students")
REPOSITORY = FOLDER / "binder"

_HIDDEN_TEST_DATA = Path("course/assignments/dumps/other_step.hlo")
_README = """# xlaviz for students

The tour, the lessons and the assignments are [in `notebooks/`](notebooks/README.md). To work on your own machine, run
this here with Python 3.11 to 3.13:

```sh
pip install ".[lab]"
xlaviz lab
```
"""
_PROJECT = """[build-system]
requires = ["hatchling>=1.27"]
build-backend = "hatchling.build"

[project]
name = "xlaviz"
version = {version}
requires-python = {python}
dependencies = {dependencies}
optional-dependencies.lab = {lab}
scripts.xlaviz = {script}

[tool.xlaviz]
address = {url}

[tool.hatch.build.targets.wheel]
packages = ["xlaviz"]
force-include = {{widgets = "xlaviz/_data/widgets", notebooks = "xlaviz/_data/notebooks"}}
"""

Files = dict[Path, bytes]


def build(assignments: Mapping[str, bytes], url: str) -> Files:
    """Return the edition's files, by their names under `FOLDER`. `assignments` has each released notebook by name.

    `url` is where the repository is published, or empty.
    """
    installed, published = metadata.distribution("xlaviz"), address.Address.parse(url)
    package = {
        Path("xlaviz", name): content
        for name, content in _read_all(Path(resources.__file__).parent).items()
        if name.parts[0] != "_data" and name != _HIDDEN_TEST_DATA
    }
    data = _under("widgets", _read_all(resources.folder("widgets"))) | _notebooks(assignments, published)
    licence = {Path("LICENSE"): (installed.read_text("licenses/LICENSE") or "").encode()}
    repository = {
        **package,
        **data,
        **licence,
        **_under("binder", _read_all(resources.folder("binder"))),
        Path("README.md"): address.badged(_README, published, "tour.ipynb").encode(),
        Path("pyproject.toml"): _project(installed, url).encode(),
    }
    wheel = _wheel(installed, package | _under("xlaviz/_data", data), licence)
    return {Path(f"xlaviz-{installed.version}-py3-none-any.whl"): wheel, **_under(REPOSITORY.name, repository)}


def _read_all(folder: Path) -> Files:
    names = (path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file())
    return {name: (folder / name).read_bytes() for name in names if not notebooks.is_system_file(name)}


def _under(folder: str, files: Files) -> Files:
    return {folder / name: content for name, content in files.items()}


def _notebooks(assignments: Mapping[str, bytes], published: address.Address | None) -> Files:
    files = {}
    for name, content in handout.students_files(resources.folder("notebooks")):
        if name.suffix == ".ipynb":
            content = assignments.get(name.stem, content) if name.parts[0] == "assignments" else content
            stamped = address.stamped(notebooks.parse(content, str(name)), published, name.as_posix())
            content = notebooks.text(stamped).encode()
        files["notebooks" / name] = content
    return files


def _project(installed: metadata.Distribution, url: str) -> str:
    requirements = installed.requires or []
    values = {
        "version": installed.version,
        "python": installed.metadata["Requires-Python"],
        "dependencies": [line for line in requirements if "extra ==" not in line],
        "lab": [line.partition(";")[0] for line in requirements if line.replace('"', "'").endswith("extra == 'lab'")],
        "script": installed.entry_points["xlaviz"].value,
        "url": url,
    }
    return _PROJECT.format_map({name: json.dumps(value) for name, value in values.items()})


def _wheel(installed: metadata.Distribution, files: Files, licence: Files) -> bytes:
    """Pack a wheel directly, since a build back end would have to be downloaded. Equal files give an equal wheel."""
    info = f"xlaviz-{installed.version}.dist-info"
    texts = {name: installed.read_text(name) or "" for name in ("METADATA", "entry_points.txt")}
    texts["WHEEL"] = "Wheel-Version: 1.0\nGenerator: xlaviz\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files = files | _under(
        info, {Path(name): text.encode() for name, text in texts.items()} | _under("licenses", licence)
    )
    record = [
        f"{name},sha256={urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip('=')},{len(content)}\n"
        for name, content in files.items()
    ]
    files[Path(info, "RECORD")] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            member = zipfile.ZipInfo(name.as_posix())
            member.external_attr = 0o100644 << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
