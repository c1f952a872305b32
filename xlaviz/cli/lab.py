"""`xlaviz lab`."""

import os
import shutil
import sys
from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path

from xlaviz import resources
from xlaviz.cli.terminal import counted, say
from xlaviz.errors import UnsupportedError


def copy_missing(source: Path, dest: Path) -> int:
    """Copy the files that `dest` lacks, hidden ones aside, and return how many those were."""
    dest.mkdir(parents=True, exist_ok=True)
    names = [path.relative_to(source) for path in source.rglob("*") if path.is_file()]
    shown = [name for name in names if not any(part.startswith((".", "__pycache__")) for part in name.parts)]
    missing = [name for name in shown if not os.path.lexists(dest / name)]
    for name in missing:
        (dest / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, dest / name)
    return len(missing)


def main(options: Namespace) -> int:
    folder = options.folder.resolve()
    copied = copy_missing(resources.folder("notebooks"), folder)
    say(f"Copied {counted(copied, 'file')} to {folder}. Any that were there are unchanged.")
    if not options.copy_only:
        address = [f"--{name}={value}" for name in ("ip", "port") if (value := getattr(options, name))]
        _become_jupyterlab(folder, [*address, *options.others])
    return 0


def _become_jupyterlab(folder: Path, options: list[str]) -> None:
    if find_spec("jupyterlab") is None:
        raise UnsupportedError("JupyterLab is not installed: pip install 'xlaviz[lab]'.")
    os.chdir(folder)
    tour = "--LabApp.default_url=/lab/tree/tour.ipynb"
    os.execv(sys.executable, [sys.executable, "-P", "-m", "jupyterlab", tour, *options])
