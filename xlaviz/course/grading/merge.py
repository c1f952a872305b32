"""Building the notebook that is graded: the instructor's cells, with a student's answers copied in.

An answer is the text of an answer cell, with the definitions that it needs from the student's other cells. The only
other thing taken from a submission is the name in its `student` cell. Tags, metadata, outputs, the order of the cells
and edits to the tests have no effect. The student's other cells are kept for the grader to read, and are not run.
"""

import ast
import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from xlaviz.course import notebooks
from xlaviz.course.grading import bindings
from xlaviz.course.notebooks import Cell, Notebook

NOT_RUN = "# This cell is not an answer cell. Only the definitions that an answer needs were run.\n"


class MergedCell(NamedTuple):
    cell: Cell
    code: str | None
    """What runs in its place, if anything does."""
    is_students: bool

    @property
    def is_test(self) -> bool:
        return bool(notebooks.grading(self.cell).get("grade")) and not self.is_students


class MergedNotebook(NamedTuple):
    cells: list[MergedCell]
    answer_names: set[str]
    """The names that the tests take from the student's code."""
    library_names: list[str]
    """What the instructor's cells use from modules."""

    def work(self) -> dict[str, str]:
        """Return, for each cell that can have a mark or a comment, the student's work to which that refers.

        That is an answer with the definitions that it uses, the answer before a test, or all added cells for a task.
        """
        added = [one for one in self.cells if one.is_students and not notebooks.grading(one.cell)]
        work, latest = {}, ""
        for one in self.cells:
            grading = notebooks.grading(one.cell)
            if grading.get("solution"):
                helpers = [other.code for other in added if other.code]
                needed = _needed(helpers, bindings.used_names(one.code or ""))
                latest = "\n".join([notebooks.source(one.cell).strip(), *(helpers[n] for n in sorted(needed))])
            if grading.get("task"):
                work[grading["grade_id"]] = "\n".join(notebooks.source(other.cell).strip() for other in added)
            elif grading.get("solution") or grading.get("grade"):
                work[grading["grade_id"]] = latest
        return work


@dataclass
class _AddedCell:
    """A cell that the student added, or a cell of the instructor's to which the student added statements."""

    cell: Cell
    after: int
    """The position of the instructor's cell that it follows."""
    statements: list[str] = field(default_factory=list)


def merge(master: Notebook, solutions: Notebook, submission: Notebook) -> MergedNotebook:
    """Copy a submission's answers into `master`, which is the released notebook with its hidden tests put back.

    `solutions` is the source notebook. Its answer cells say which names each answer defines.
    """
    cells = master["cells"]
    given = {n: _code(cell) for n, cell in enumerate(cells) if not notebooks.grading(cell).get("solution")}
    reserved = {"student"}.union(*map(bindings.imported_names, given.values()))
    solved = {notebooks.grade_id(cell): _code(cell) for cell in solutions["cells"]}
    names = {
        n: (bindings.bound_names(solved.get(notebooks.grade_id(cell), "")) | bindings.bound_names(_code(cell)))
        for n, cell in enumerate(cells)
        if n not in given
    }
    names = {n: bound - reserved for n, bound in names.items()}

    answers, added = _sort_cells(cells, submission, list(given.values()))
    for n in names:
        if n not in answers or _text(answers[n]) in ("", _text(cells[n])):
            answers[n] = _take_retyped(n, cells, names, added) or cells[n]
    _keep_needed(added, cells, names, [_code(answers[n]) for n in names])

    merged = list(_added_after(-1, added))
    for n, cell in enumerate(cells):
        if n in names:
            cell = _students_text(cell, answers[n])
        elif notebooks.signature_of(cell) is not None:
            cell = notebooks.signed(cell, notebooks.signature(submission))
        merged += [MergedCell(cell, _code(cell) if cell["cell_type"] == "code" else None, n in names)]
        merged += _added_after(n, added)
    library_names = bindings.library_names("\n".join(code for code in given.values() if bindings.statements(code)))
    return MergedNotebook(merged, set().union(*names.values()), sorted(library_names))


def _text(cell: Cell) -> str:
    return notebooks.source(cell).strip()


def _code(cell: Cell) -> str:
    return bindings.as_python(notebooks.source(cell)) if cell["cell_type"] == "code" else ""


def _statements(code: str) -> list[str]:
    return list(map(ast.unparse, bindings.statements(code)))


def _sort_cells(cells: list[Cell], submission: Notebook, given: list[str]) -> tuple[dict[int, Cell], list[_AddedCell]]:
    """Return the student's version of each answer cell by position, and whatever else the student wrote."""
    by_grade_id = {notebooks.grade_id(cell): n for n, cell in enumerate(cells) if notebooks.grade_id(cell)}
    by_cell_id = {cell["id"]: n for n, cell in enumerate(cells) if "id" in cell}
    known = {statement for code in given for statement in _statements(code)}
    answers: dict[int, Cell] = {}
    added, after = [], -1
    for cell in submission["cells"]:
        same_text = [n for n, ours in enumerate(cells) if _text(ours) == _text(cell) != ""]
        position = by_grade_id.get(notebooks.grade_id(cell), by_cell_id.get(notebooks.cell_id(cell)))
        if position is None and same_text:
            position = next((n for n in same_text if n > after), same_text[0])
        after = after if position is None else position
        if position is not None and notebooks.grading(cells[position]).get("solution"):
            if position not in answers or position not in same_text:  # Of several copies, the last edited one counts.
                answers[position] = cell
        elif not same_text and _text(cell):
            new = [statement for statement in _statements(_code(cell)) if statement not in known]
            new = [statement for statement in new if bindings.bound_names(statement) != {"student"}]
            if position is None or new:
                added.append(_AddedCell(cell, after, new))
    return answers, added


def _first_test(answer: int, cells: list[Cell]) -> int:
    """Return the position of the first test after an answer cell."""
    graded = (n for n in range(answer + 1, len(cells)) if notebooks.grading(cells[n]).get("grade"))
    return next(graded, len(cells))


def _take_retyped(answer: int, cells: list[Cell], names: dict[int, set[str]], added: list[_AddedCell]) -> Cell | None:
    """Find and remove the added cell that takes the place of a deleted or untouched answer cell.

    For code, that is a cell that defines the answer's names: the last before its test, or else the first after it.
    For prose, it is the Markdown next to where the answer cell was.
    """
    if cells[answer]["cell_type"] != "code":
        found = [one for one in added if one.cell["cell_type"] == "markdown" and one.after in (answer - 1, answer)]
        added[:] = [one for one in added if one not in found]
        text = "\n\n".join(notebooks.source(one.cell) for one in found)
        return notebooks.with_source(found[0].cell, text) if found else None
    wanted = bindings.bound_names(_code(cells[answer])) or names[answer]
    rivals = [n for n in names if n != answer and names[n] & wanted]  # other answers that use the same names
    first = max((_first_test(n, cells) for n in rivals if n < answer), default=-1)
    last = min((n - 1 for n in rivals if n > answer), default=len(cells))
    found = [
        one for one in added if first <= one.after < last and bindings.bound_names("\n".join(one.statements)) & wanted
    ]
    if not found:
        return None
    chosen = [found[0], *(one for one in found if one.after < _first_test(answer, cells))][-1]
    for one in found[: next(n for n, one in enumerate(found) if one is chosen)]:
        one.after = min(one.after, answer - 1)  # Earlier attempts and parts of the answer run before it.
    added[:] = [one for one in added if one is not chosen]
    return chosen.cell


def _keep_needed(added: list[_AddedCell], cells: list[Cell], names: dict[int, set[str]], answers: list[str]) -> None:
    """Drop the added statements that no answer needs, and those that redefine an answer after its first test."""
    for one in added:
        tested = [bound for n, bound in names.items() if _first_test(n, cells) <= one.after]
        untested = [bound for n, bound in names.items() if _first_test(n, cells) > one.after]
        closed = set().union(*tested).difference(*untested, *map(bindings.imported_names, one.statements))
        one.statements = [statement for statement in one.statements if not bindings.bound_names(statement) & closed]
    every = [(one, statement) for one in added for statement in one.statements]
    tests = [_code(cell) for n, cell in enumerate(cells) if n not in names]
    wanted = set().union(*names.values()) & set().union(*map(bindings.used_names, tests))
    variables = set().union(*(bindings.bound_names(code) - bindings.imported_names(code) for code in answers))
    needed = _needed([statement for _, statement in every], wanted.union(*map(bindings.used_names, answers)), variables)
    for one in added:
        one.statements = [statement for n, (owner, statement) in enumerate(every) if owner is one and n in needed]


def _needed(statements: Sequence[str], wanted: set[str], variables: Set[str] = frozenset()) -> set[int]:
    """Return the positions of the statements that define the wanted names, or fill in the student's own variables."""
    bound = [bindings.bound_names(statement) for statement in statements]
    own = set(variables).union(*(b - bindings.imported_names(s) for b, s in zip(bound, statements, strict=True)))
    changed = [b | bindings.mutated_names(s) & own for b, s in zip(bound, statements, strict=True)]
    needed = {n for n, statement in enumerate(statements) if re.fullmatch(r"from \S+ import \*", statement)}
    while new := {n for n in range(len(statements)) if changed[n] & wanted} - needed:
        needed |= new
        wanted = wanted.union(*(bindings.used_names(statements[n]) for n in new))
    return needed


def _added_after(position: int, added: list[_AddedCell]) -> Iterator[MergedCell]:
    for one in added:
        if one.after == position:
            blank: Cell = {"cell_type": "markdown", "metadata": {}}
            if one.cell["cell_type"] != "markdown":
                blank = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
            cell = _students_text(blank, one.cell)
            if blank["cell_type"] == "code":
                cell = notebooks.with_source(cell, NOT_RUN + notebooks.source(cell).removeprefix(NOT_RUN))
            yield MergedCell(cell, "\n".join(one.statements) or None, is_students=True)


def _students_text(cell: Cell, students: Cell) -> Cell:
    """Return a cell with a student's text and pasted images. A zero-width space after `<` keeps HTML as plain text."""
    text = notebooks.source(students).encode(errors="replace").decode()
    if cell["cell_type"] != "markdown" or students is cell:
        return notebooks.with_source(cell, text)
    cell = notebooks.with_source(cell, re.sub(r"<(?=[A-Za-z/!?])", "<\u200b", text))
    attachments = students.get("attachments")
    images = {
        name: {kind: data}
        for name, bundle in (attachments.items() if isinstance(attachments, dict) else ())
        for kind, data in (bundle.items() if isinstance(bundle, dict) else ())
        if kind in ("image/png", "image/jpeg") and re.fullmatch(r"[A-Za-z0-9+/=\n]+", str(data))
    }
    return cell | {"attachments": images} if images else cell
