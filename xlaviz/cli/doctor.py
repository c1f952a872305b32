"""`xlaviz doctor`."""

from argparse import Namespace

from xlaviz.cli.terminal import say
from xlaviz.program.installation import doctor


def main(options: Namespace) -> int:
    say(repr(doctor()))
    return 0
