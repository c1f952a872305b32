"""Working out whose a file is, from its path and the name typed in it. Where that is not clear, nothing is guessed."""

import hashlib
import re
import unicodedata
from collections.abc import Collection, Sequence
from typing import NamedTuple

from xlaviz.errors import ArgumentError

MAX_ID_LENGTH = 60

_MOODLE = re.compile(r"(?P<name>.+?)_(?P<id>\d+)_assignsubmission_[a-z]+(_.*)?")
_BLACKBOARD = re.compile(r"(?P<stem>(?P<head>.+?_.+?)_[^\W\d_]+_(?P<time>\d{4}(-\d\d){5}))([_.].*)?")
_CANVAS = re.compile(
    r"((LATE_)?anon_(?P<anonymous>[A-Za-z0-9]{5})|(?P<name>[^\W\d]\D*?)_(LATE_)?(?!(19|20)\d\d_\d\d?_)(?P<id>\d+))"
    r"_((?P<file>\d+)_.+|(text|link)\.html)"
)
_DECORATION = re.compile(r"^(Copy[ _]of[ _])+|([ _]?\(\d+\)|-\d\d?)*\.ipynb.*$")
"""What Colab and browsers add to a file's name."""
_GENERIC = re.compile(
    r"(a|all|answer|archive|assignment|attempt|backup|batch|blackboard|canvas|class|cohort|colab|completed?|copy|course"
    r"|de|done|download|draft|early|edited|exercise|export|extension|extra|file|final|finished|fixed|for|from|gradebook"
    r"|graded|grading|group|hand|handin|homework|hw|in|inbox|lab|last|late|latest|mine|misc|moodle|my|new|notebook|of"
    r"|old|on|ontime|other|part|ps|pset|redo|regrade|release|resubmission|resubmit|resubmitted|revised|section|solution"
    r"|solved|student|submission|submit|submitted|temp|test|time|tmp|to|todo|untitled|updated?|upload|v|version|week"
    r"|c[oó]pia|[ck]opie|di|von|work|xlaviz|(mon|tues|wednes|thurs|fri|satur|sun)day)s?\d{0,2}|\d{1,2}"
)
"""Words that describe a file or a batch of files, and are not a student's name."""
_NUMBERED = re.compile(r"(student|group)[-_]?\d+")


class LmsName(NamedTuple):
    """What a learning management system's name for a file says."""

    student: str
    account: str = ""
    """Moodle's number for the student. It differs by assignment, so it can only tell namesakes apart."""
    attempt: int = 0
    """A number that is higher for a later upload, or 0 if the name has none."""
    is_timestamp: bool = False


class Clues(NamedTuple):
    """What may say whose a notebook is, apart from a learning management system."""

    folders: tuple[str, ...]
    signature: str
    file_name: str
    assignment: str


def student_id(name: str) -> str:
    """Return a name as a folder's name: in lower case, with every letter, mark and digit kept.

    >>> student_id(" Ada  Lovelace"), student_id("Jose\\u0301") == student_id("José"), student_id("../O'Neil")
    ('ada-lovelace', True, 'o-neil')
    """
    kept = (c if c in "_.@" or unicodedata.category(c)[0] in "LMN" else " " for c in unicodedata.normalize("NFC", name))
    whole = "-".join("".join(kept).split()).strip("-_.@").lower()
    if len(whole) <= MAX_ID_LENGTH:
        return whole
    return f"{whole[: MAX_ID_LENGTH - 9]}-{hashlib.sha256(whole.encode()).hexdigest()[:8]}"


def earlier_id(parts: Sequence[str], signature: str, assignment: str) -> str:
    """Return the id under which xlaviz filed a notebook before it read combining marks and the names from an LMS."""
    folders = [name for name in parts[:-1] if name != assignment]
    names = (*folders, signature, _DECORATION.sub("", parts[-1]).replace(assignment, ""))
    return next(filter(None, (re.sub(r"[^\w.@]+", "-", name[:60]).strip("-_.@").lower() for name in names)), "")


def is_generic(name: str, assignments: Collection[str]) -> bool:
    """Return whether a name has only assignments' names, dates and words such as "late"."""
    for assignment in sorted(assignments, key=len, reverse=True):
        name = re.sub(rf"(?<![^\W_]){re.escape(assignment)}(?![^\W_])", " ", name, flags=re.IGNORECASE)
    name = re.sub(r"(?i)\d{4}-\d\d-\d\d|\b(section|group|lab)[ _-][a-z]\b", " ", name)
    return not _NUMBERED.fullmatch(student_id(name)) and all(_GENERIC.fullmatch(word) for word in _words(name))


def lms_name(parts: Sequence[str], receipts: dict[str, str], assignments: Collection[str]) -> LmsName | None:
    """Read the outermost part of a path that Canvas, Moodle or Blackboard named.

    `receipts` has the username from each of Blackboard's receipts, by the file's name without `.txt`.

    >>> lms_name(["lovelaceada_LATE_4021_99817_a2.ipynb"], {}, [])
    LmsName(student='lovelaceada-4021', account='', attempt=99817, is_timestamp=False)
    """
    for part in parts:
        if found := _MOODLE.fullmatch(part):
            blind = student_id(found["name"]) == "participant"
            return LmsName(student_id(found["name"] + f" {found['id']}" * blind), account=found["id"])
        if (found := _BLACKBOARD.fullmatch(part)) and not part.startswith("gradebook_"):
            username = receipts.get(found["stem"]) or _blackboard_username(found["head"], assignments)
            return LmsName(student_id(username), attempt=int(found["time"].replace("-", "")), is_timestamp=True)
        if (found := _CANVAS.fullmatch(part)) and not is_generic(found["name"] or "anon", assignments):
            name = f"anon {found['anonymous']}" if found["anonymous"] else f"{found['name']} {found['id']}"
            return LmsName(student_id(name), attempt=int(found["file"] or 0))
    return None


def _blackboard_username(head: str, assignments: Collection[str]) -> str:
    """Split TITLE_USERNAME. Either may hold underscores."""
    words = head.split("_")
    title = max((n for n in range(1, len(words)) if is_generic("_".join(words[:n]), assignments)), default=0)
    if not title and len(words) > 2:
        raise ArgumentError(f"has no Blackboard receipt beside it to say where the username starts in {head!r}")
    return "_".join(words[title or 1 :])


def _words(name: str) -> list[str]:
    return re.findall(r"[^-_.@]+", student_id(name))


def _agree(one: str, other: str) -> bool:
    """Return whether two names have a word in common, or one contains a longer word of the other."""
    return any(a == b or (min(len(a), len(b)) > 3 and (a in b or b in a)) for a in _words(one) for b in _words(other))


def _name_in_file_name(clues: Clues, assignments: Collection[str], known: Collection[str]) -> str:
    """The text after the assignment's name is more often a remark than a name, so it counts only if it is `known`."""
    stem = _DECORATION.sub("", clues.file_name)
    before, _, after = re.sub(re.escape(clues.assignment), "/", stem, count=1, flags=re.IGNORECASE).partition("/")
    words = re.split(r"([ _-]+)", before.strip(" _-"))
    while student_id("".join(words)) not in known and len(words) > 2 and is_generic(words[-1], ()):
        del words[-2:]
    name = student_id("".join(words))
    if name in known or not is_generic(name, assignments):
        return name
    return student_id(after) if student_id(after) in known and not is_generic(after, assignments) else ""


def _holds_several_students(folders: tuple[str, ...], everyone: Sequence[Clues], assignments: Collection[str]) -> bool:
    """Return whether a folder has one assignment under several names, none of which is the folder's own."""
    names: dict[str, set[str]] = {}
    for other in everyone:
        if other.folders[: len(folders)] == folders:
            below = [name for name in other.folders[len(folders) :] if not is_generic(name, assignments)]
            name = student_id(other.signature) or _name_in_file_name(other, assignments, ()) or "".join(below[:1])
            names.setdefault(other.assignment, set()).update(filter(None, [name]))
    has_owner = any(_agree(folders[-1], name) for found in names.values() for name in found)
    return not has_owner and any(len(found) > 1 for found in names.values())


def identify(clues: Clues, everyone: Sequence[Clues], assignments: Collection[str], enrolled: Collection[str]) -> str:
    """Return the student that a notebook's folder names, or else its `student` cell, or else its file's name."""
    signature = student_id(clues.signature)
    known = {*enrolled, *(student_id(other.signature) for other in everyone)} - {""}
    in_file_name = _name_in_file_name(clues, assignments, known)
    folders = [
        student_id(name)
        for depth, name in enumerate(clues.folders, 1)
        if student_id(name) == signature != ""
        or not (is_generic(name, assignments) or _holds_several_students(clues.folders[:depth], everyone, assignments))
    ]
    folders = list(dict.fromkeys(re.sub(rf"[-_.]?{re.escape(clues.assignment.lower())}[-_.]?", "", f) for f in folders))
    if len(folders) > 1:
        folders = [name for name in folders if name in enrolled or _agree(name, signature or in_file_name)] or folders
    if len(folders) > 1 and not all(_agree(folders[0], name) for name in folders):
        raise ArgumentError(f"could be the work of {' or '.join(folders)}")
    if folders:
        is_named = _agree(signature, in_file_name) if signature else clues.assignment in clues.file_name
        is_contradicted = is_named and in_file_name and not _agree(folders[0], f"{signature} {in_file_name}")
        if is_contradicted and folders[0] not in enrolled and not re.search(r"\d{4}", folders[0]):
            raise ArgumentError(f"is named for {in_file_name}, but lies in a folder named for {folders[0]}")
        return folders[0]
    if signature and in_file_name in known and not _agree(signature, in_file_name):
        raise ArgumentError(f"is named for {in_file_name}, but its `student` cell says {signature}")
    if not (signature or in_file_name):
        raise ArgumentError("does not say whose it is")
    return signature or in_file_name
