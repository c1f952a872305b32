"""`xlaviz lab`."""

import os
import sys
from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path

from xlaviz import resources
from xlaviz.cli.terminal import say
from xlaviz.course.handout import hand_out
from xlaviz.errors import UnsupportedError
from xlaviz.tables import counted


def main(options: Namespace) -> int:
    folder = options.folder.resolve()
    copied = hand_out(resources.folder("notebooks"), folder)
    say(f"Copied {counted(copied, 'file')} to {folder}. Any that were there are unchanged.")
    if not options.copy_only:
        address = [f"--{name}={value}" for name in ("ip", "port") if (value := getattr(options, name))]
        _become_jupyterlab(folder, [*address, *options.others])
    return 0


def _become_jupyterlab(folder: Path, options: list[str]) -> None:
    if find_spec("jupyterlab") is None:
        raise UnsupportedError("JupyterLab is not installed: pip install jupyterlab.")
    os.chdir(folder)
    tour = "--LabApp.default_url=/lab/tree/tour.ipynb"
    # Containers and cloud machines often have no user but root. JupyterLab still asks for its token.
    os.execv(sys.executable, [sys.executable, "-P", "-m", "jupyterlab", "--allow-root", tour, *options])
