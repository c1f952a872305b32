"""`xlaviz doctor`. It fails if there is an NVIDIA driver and some part of CUDA does not work."""

from argparse import Namespace

from xlaviz.cli.terminal import say
from xlaviz.program.installation import doctor


def main(options: Namespace) -> int:
    installation = doctor()
    say(repr(installation))
    return int(any(installation.trials.values()))
