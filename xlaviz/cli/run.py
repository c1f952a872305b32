"""`xlaviz run`."""

from argparse import Namespace

import numpy as np

from xlaviz.cli.npz import holds_results, read_arguments, write_results
from xlaviz.cli.terminal import say
from xlaviz.errors import ArgumentError
from xlaviz.files import require_replaceable
from xlaviz.program import compile
from xlaviz.runtime.arguments import random_arguments
from xlaviz.runtime.in_place import leaves
from xlaviz.tables import counted


def main(options: Namespace) -> int:
    if options.output:
        require_replaceable(options.output, holds_results, options.file, options.inputs)
    if options.seed < 0:
        raise ArgumentError(f"--seed {options.seed} is negative.")
    program = compile(options.file, policy=options.policy, device=options.device)
    program.load()
    if options.inputs:
        arguments = read_arguments(options.inputs, program.module.entry)
    else:
        arguments = random_arguments(program.module.entry, options.seed)
    results = leaves([program(*arguments)])
    if options.output:  # This comes before any printing, which ends the command if the reader has closed the pipe.
        write_results(options.output, results)
    if arguments and not options.inputs:
        say(f"No --inputs, so the arguments are random, from seed {options.seed}.")
    where = {"cuda": f"the {program.device.name}", "cpu": "the CPU"}.get(program.backend, "the simulator")
    say(f"Ran {program.module.name} ({counted(len(program.kernels), 'kernel')}) on {where}.")
    for number, result in enumerate(results):
        values = np.array2string(result.ravel(), threshold=8, edgeitems=3, precision=6, max_line_width=1000)
        say((f"out{number}", "bold"), f": {result.dtype}{list(result.shape)} {values}")
    if options.output:
        say(f"Wrote {options.output}.")
    return 0
