"""PTX text as functions, variables and instructions. What it does not know is an error, never skipped."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from tests.ptx.forms import is_known
from tests.ptx.memory import require

JUMPS = ("bra", "brx", "ret", "exit")
_TOKEN = re.compile(
    r"""\s*(?:\.(?:version|target|address_size|loc|file)\b[^\n]*
    |(?P<function>(?:\.visible\s+|\.weak\s+)?\.(?:entry|func)\b[^{;]*[{;])
    |(?P<brace>[{}]) | (?P<label>[$\w]+):(?!:) | (?P<statement>[^;]+);)""",
    re.VERBOSE,
)
_VARIABLE = re.compile(
    r"\.(?P<space>param|local|shared|global|const)\s+(?:\.align\s+(?P<align>\d+)\s+)?\.[a-z](?P<bits>\d+)\s+"
    r"(?:\.ptr\s+(?:\.global\s+)?\.align\s+\d+\s+)?(?P<name>[$\w]+)(?:\[(?P<count>\d*)\])?(?:\s*=\s*\{(?P<data>.*)\})?"
)
_OPERAND = re.compile(r"\{[^}]*\}|\([^)]*\)|[^,\s]+")


@dataclass(frozen=True, eq=False)
class Variable:
    space: str
    name: str
    size: int | None
    """In bytes; None if the launch gives it."""
    align: int
    data: tuple


@dataclass(frozen=True, eq=False)
class Instruction:
    guard: str | None
    name: str
    modifiers: tuple
    operands: tuple
    """A string each, or a tuple of them for a vector or a list of arguments."""
    text: str
    scope: dict
    """The variables that it can name."""


@dataclass(frozen=True)
class Function:
    parameters: list
    results: list
    most_threads: int
    code: list
    labels: dict
    tables: dict
    """The labels in each list of branch targets."""

    def targets(self, i):
        """Return the places to which an instruction can jump."""
        if i.name == "brx":
            return [self.labels[label] for label in self.tables[i.operands[1]]]
        return [self.labels[i.operands[0]] if i.name == "bra" else len(self.code)] if i.name in JUMPS else []

    @cached_property
    def distances(self):
        """The fewest instructions from each one to the end. A place that all paths from another pass is nearer."""
        end, before = len(self.code), defaultdict(list)
        for at, i in enumerate(self.code):
            for following in self.targets(i) + ([at + 1] if i.guard or i.name not in JUMPS else []):
                before[following].append(at)
        found, queue = {end: 0}, [end]
        for at in queue:
            queue += (news := [earlier for earlier in dict.fromkeys(before[at]) if earlier not in found])
            found |= dict.fromkeys(news, found[at] + 1)
        return [found[at] for at in range(end + 1)]


def _variable(match):
    require(match is not None, "a directive is not known")
    width, count = int(match["bits"]) // 8, match["count"]
    data = tuple(map(int, match["data"].split(","))) if match["data"] else ()
    assert width == 1 or not data
    size = None if count == "" else width * int(count or 1)
    return Variable(match["space"], match["name"], size, int(match["align"] or width), data)


def _function(head):
    parts = re.search(r"\.(?:entry|func)\s*(\(.*?\))?\s*([$\w]+)\s*(\(.*?\))", head, re.DOTALL)
    results, parameters = ([*map(_variable, _VARIABLE.finditer(parts[n] or ""))] for n in (1, 3))
    limit = re.search(r"\.maxntid (\d+)", head)
    assert ".reqntid" not in head
    return parts[2], Function(parameters, results, int(limit[1]) if limit else 1024, [], {}, {})


def _instruction(text, scope):
    guard, opcode, rest = re.fullmatch(r"(?:@(\S+)\s+)?([\w.:]+)\s*(.*)", text, re.DOTALL).groups()
    operands = [tuple(re.findall(r"[^,\s]+", x[1:-1])) if x[0] in "{(" else x for x in _OPERAND.findall(rest)]
    name, *modifiers = opcode.split(".")
    require(is_known(name, modifiers), f"{opcode} is not known")
    return Instruction(guard, name, tuple(modifiers), tuple(operands), " ".join(text.split()), scope)


def parse(ptx):
    """Return the functions by name, and every variable."""
    functions, variables, scopes = {}, [], [{}]
    hidden = {}  # The registers that an inner block declares, renamed so that they leave outer ones alone.
    for token in _TOKEN.finditer(re.sub(r"//.*", "", ptx)):
        if (head := token["function"]) and head.endswith("{"):
            name, function = _function(head)
            functions[name] = function
            variables += function.parameters + function.results
            scopes.append(scopes[-1] | {v.name: v for v in function.parameters + function.results})
        elif token["brace"]:
            scopes = [*scopes, dict(scopes[-1])] if token["brace"] == "{" else scopes[:-1]
            hidden = {name: renamed for name, renamed in hidden.items() if renamed[1] <= len(scopes)}
        elif token["label"]:
            function.labels[token["label"]] = len(function.code)
        elif (text := token["statement"]) and not text.startswith(".pragma"):
            if text.startswith(".reg"):
                names = re.findall(r"%\w+", text) if len(scopes) > 2 else ()
                hidden |= {name: (f"{name}_inner", len(scopes)) for name in names}
            elif text.startswith(".branchtargets"):
                function.tables[function.labels.popitem()[0]] = _OPERAND.findall(text)[1:]
            elif text.startswith("."):
                variables.append(variable := _variable(_VARIABLE.search(text)))
                scopes[-1][variable.name] = variable
            else:
                for name, (renamed, _) in hidden.items():
                    text = re.sub(rf"{name}\b", renamed, text)
                function.code.append(_instruction(text, scopes[-1]))
    return functions, variables
