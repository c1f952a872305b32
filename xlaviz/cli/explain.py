"""`xlaviz explain`."""

from argparse import Namespace

from xlaviz.cli.terminal import counted, say
from xlaviz.errors import Error
from xlaviz.hlo.jax_bridge import find_dump
from xlaviz.program import Kernel, LibraryCall, Program, compile


def main(options: Namespace) -> int:
    """Explain a file, or each module of a dump. One that cannot be read does not stop the others."""
    failures = []
    for path in find_dump(options.file) if options.file.is_dir() else [options.file]:
        try:
            describe(compile(path, policy=options.policy, device=options.device), str(path))
        except Error as error:
            failures.append(str(error))
    if failures:
        raise Error("\n".join(dict.fromkeys(failures)))
    return 0


def describe(program: Program, file: str) -> None:
    kernels = len(program.kernels)
    counts = f"{counted(kernels, 'kernel')} and {counted(len(program.launches) - kernels, 'library call')}"
    say(
        (program.module.name, "bold underline"),
        f" ({file}): {counts}, {program.policy} policy for {program.device.name}",
    )
    if program.unsupported:
        say(("\nIt cannot be run, because of:", "bold red"))
        say("\n".join(f"  {instruction.place}: {reason}" for instruction, reason in program.unsupported))
    for launch in program.launches:
        say("\n", (launch.name, "bold"), f": {launch.summary}\n", "\n".join(f"  {line}" for line in _details(launch)))
    say()


def _details(launch: Kernel | LibraryCall) -> list[str]:
    source = [f"From {launch.source_line}"] if launch.source_line else []
    inside = [f"In the {', in the '.join(reversed(launch.inside))}"] if launch.inside else []
    return [*source, *inside, *launch.why]
