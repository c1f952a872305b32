"""CUDA C as a user gives it, and the building of its kernel for one launch."""

from __future__ import annotations

import os
import re
from collections.abc import Hashable, Mapping, Sequence
from copy import copy
from pathlib import Path
from typing import Any

from xlaviz.errors import ArgumentError, Error, LimitError, ParseError, shown
from xlaviz.frontend.builder import Builder, SourceError
from xlaviz.frontend.c.parameters import bind, c_types, pointer_to, slots
from xlaviz.frontend.c.places import NeedsMemory
from xlaviz.frontend.c.statements import Statements
from xlaviz.frontend.c.syntax import TOO_DEEP, CType, Parsed, ParseRequest
from xlaviz.ir.body import Body, SourceLine
from xlaviz.schedule.device import Device
from xlaviz.workers import Workers

MAX_SOURCE_BYTES = 16 << 20
PARSE_SECONDS = 20.0
TEXT_FILE = "<cuda>"

_PARSERS = Workers(Path(__file__).with_name("parser.py"))


def _is_path(source: Any) -> bool:
    if isinstance(source, str):
        return bool(re.fullmatch(r"[^\n{;#]+", source)) or os.path.isfile(source)
    return isinstance(source, os.PathLike)


def _read(path: Path) -> str:
    if not os.path.isfile(path):
        raise ArgumentError(f"There is no file {shown(str(path))}. Give a .cu file's path, or CUDA C as text.")
    with path.open("rb") as file:
        content = file.read(MAX_SOURCE_BYTES + 1)
    return content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8", "replace")


def _preprocessor_options(options: Sequence[str]) -> tuple[str, ...]:
    """Return those of NVRTC's options that decide what the text means, as clang spells them."""
    spellings = {"--define-macro": "-D", "--undefine-macro": "-U", "--include-path": "-I"}
    joined = "\0".join(options)
    found = re.findall(r"(?:^|\0)\s*(-[DUI]|--define-macro|--undefine-macro|--include-path)[\0 =]*([^\0]+)", joined)
    return tuple(spellings.get(flag, flag) + value for flag, value in found)


def _checked_name(name: Any) -> str | None:
    if name is not None and not (isinstance(name, str) and re.fullmatch(r'[\w:]+\s*(<[^;{}#\n"\\]*>)?', name)):
        raise ArgumentError(f'name={shown(name)} must be a kernel\'s name, or an instance such as "sum<float, 64>".')
    return name


class CudaSource:
    """Text, a file, or a `cupy.RawKernel`. `name` picks a kernel, or an instance such as `reduce<float, 256>`."""

    def __init__(self, source: Any, name: str | None = None, options: Sequence[str] = ()) -> None:
        self.file = TEXT_FILE
        if _is_path(source):
            self.file, text = os.fspath(source), _read(Path(source))
        elif isinstance(source, str):
            text = source
        elif isinstance(getattr(source, "code", None), str):
            text = source.code
            name, options = name or source.name, (*source.options, *options)
        else:
            raise ArgumentError(f"CUDA C must be text, a path, or a cupy.RawKernel with code, not {shown(source)}.")
        if len(text) > MAX_SOURCE_BYTES:
            raise LimitError(f"{self.file} is longer than {MAX_SOURCE_BYTES >> 20} MiB.")
        self.text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")).encode(errors="replace").decode()
        self.name, self.options = _checked_name(name), _preprocessor_options(options)
        self._parsed: dict[Hashable, Parsed] = {}

    def kernel_names(self) -> list[str]:
        """Return the names of the file's kernels, after checking those that are not templates."""
        return self._parse(None).names

    def parameters(self) -> list[tuple[str, CType]]:
        """Return the name and the type of each argument that the kernel needs."""
        own, required, _ = slots(self._parse(()))
        return own + [(variable.name, pointer_to(variable)) for variable in required]

    def renamed(self, name: str) -> CudaSource:
        """Return another kernel of the same text."""
        other = copy(self)
        other.name, other._parsed = _checked_name(name), {}
        return other

    def edited(self, edits: Mapping[tuple[str, int], str]) -> CudaSource:
        """Return a copy in which some lines of the main file have other text."""
        if any(file != self.file for file, _ in edits):
            raise ArgumentError(f"Only {self.file} can be edited, and not its headers.")
        other, lines = copy(self), enumerate(self.text.split("\n"), 1)
        other.text, other._parsed = "\n".join(edits.get((self.file, n), line) for n, line in lines), {}
        return other

    def _parse(self, argument_types: tuple[str, ...] | None, arch: str = "sm_90") -> Parsed:
        if (argument_types, arch) not in self._parsed:
            path = os.path.abspath(self.file)
            options = tuple(f"-I{os.path.abspath(o[2:])}" if o.startswith("-I") else o for o in self.options)
            options = (f"-D__CUDA_ARCH__={arch[3:] if arch.startswith('sm_') else 90}0", *options)
            try:
                parsed = _PARSERS.ask(PARSE_SECONDS, ParseRequest(path, self.text, options, self.name, argument_types))
            except TimeoutError:
                raise LimitError(f"clang did not finish reading {self.file} in {PARSE_SECONDS:g} seconds.") from None
            except EOFError:
                raise ParseError(
                    f"clang failed on {self.file}. Look for very deep nesting or a runaway macro."
                ) from None
            if parsed.problem:
                raise self._error(parsed)
            self._parsed[argument_types, arch] = parsed
        return self._parsed[argument_types, arch]

    def _shown_name(self, path: str) -> str:
        """Name the main file as it was given, and a header relative to it."""
        main = os.path.abspath(self.file)
        return self.file if path == main else os.path.relpath(path, os.path.dirname(main))

    def _error(self, parsed: Parsed) -> Error:
        assert parsed.problem
        message, line = parsed.problem
        if line is None:
            return ArgumentError(f"{self.file}: {message}")
        texts = parsed.sources[line[0]].split("\n")
        number = min(line[1], len(texts))
        return SourceError(SourceLine(self._shown_name(line[0]), number, texts[number - 1]), message)

    def build(self, arguments: Sequence[Any], device: Device, grid: Any, block: Any, shared_bytes: int = 0) -> Body:
        """None is a null pointer. A struct takes an argument for each member, in a tuple or one after another."""
        parsed, in_memory = self._parse(tuple(c_types(arguments)), device.arch), set[Hashable]()
        assert parsed.kernel
        files = {path: self._shown_name(path) for path in parsed.sources}
        while True:
            builder = Builder(parsed.kernel.name, device, grid, block, shared_bytes)
            for path, text in parsed.sources.items():
                builder.source(files[path], text)
            walker = Statements(builder, in_memory, files)
            try:
                bind(walker, parsed, arguments)
                walker.run_function(parsed.kernel)
                return builder.finish()
            except NeedsMemory as needed:
                in_memory.update(needed.args)
            except RecursionError:
                raise builder.error(TOO_DEEP) from None
