"""Have NVRTC compile `kernel.cuda` for every kernel of a folder of HLO files. Fails on an error.

python -m benchmarks.nvrtc FOLDER [NAME_PATTERN]
"""

import argparse
import itertools
import re
from pathlib import Path

from cuda.bindings import nvrtc

import xlaviz as xv


def compile_cuda(source: str, arch: str) -> tuple[str, str]:
    """Return the PTX of a CUDA source file and the compiler's warnings. The only option given is the architecture."""
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    (failed,) = nvrtc.nvrtcCompileProgram(program, 1, [f"-arch={arch.replace('sm', 'compute')}".encode()])
    log, ptx = (bytearray(size(program)[1] or 0) for size in (nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetPTXSize))
    nvrtc.nvrtcGetProgramLog(program, log)
    if not failed:
        nvrtc.nvrtcGetPTX(program, ptx)
    nvrtc.nvrtcDestroyProgram(program)
    if failed:
        raise RuntimeError(log.decode().rstrip("\0"))
    return ptx.decode().rstrip("\0"), log.decode().rstrip("\0")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--device", default="h100")
    options = parser.parse_args()
    files = [file for file in sorted(options.folder.glob("*.hlo")) if re.search(options.pattern, file.name)]
    seen, failures, warned = set(), 0, 0
    for file, policy in itertools.product(files, ("xla", "tuned")):
        for kernel in xv.compile(file, policy=policy, device=options.device).kernels:
            if kernel.cuda not in seen:
                seen.add(kernel.cuda)
                try:
                    warned += bool(compile_cuda(kernel.cuda, kernel.device.arch)[1])
                except RuntimeError as error:
                    failures += 1
                    print(f"{file.name}, {policy} policy, kernel {kernel.name}:\n{error}", flush=True)
    print(f"NVRTC compiled {len(seen) - failures} of {len(seen)} different kernels, {warned} of them with warnings.")
    parser.exit(bool(failures or not seen))


if __name__ == "__main__":
    main()
