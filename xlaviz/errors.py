"""The errors that xlaviz raises about its input."""


class Error(Exception):
    """Catch this for anything that xlaviz refuses. The subclass says what kind of thing was wrong."""


class ParseError(Error):
    """Text is not well-formed HLO or map syntax. The message quotes the line and points at the place."""


class ShapeError(Error):
    """An instruction's declared shape or attributes do not fit its operands."""


class UnsupportedError(Error):
    """The input is valid, but holds an operation or a type that xlaviz cannot run."""


class ArgumentError(Error):
    """A call got the wrong number, shape, type or value of arguments. Nothing is ever cast silently."""


class ScheduleError(Error):
    """A schedule is malformed, exceeds its device, or did something illegal when it was checked."""


class LimitError(Error):
    """The input is past one of the limits in docs/limits.md."""


def brief(text: object) -> str:
    """Return a user's text in a length that fits a message."""
    words = str(text)
    return words if len(words) <= 80 else words[:77] + "..."


def shown(value: object) -> str:
    """Return a user's value as a message quotes it. Python refuses to print an int of thousands of digits.

    >>> shown("t5"), shown([10**5000])
    ("'t5'", '<a number too large to print>')
    """
    try:
        return brief(repr(value))
    except ValueError:
        return "<a number too large to print>"


def flag(name: str, value: object) -> bool:
    """Return an argument that must be True or False."""
    if getattr(value, "ndim", 0) or value not in (True, False):
        raise ArgumentError(f"{name}={shown(value)} must be True or False.")
    return bool(value)


def summarize(error: BaseException) -> str:
    """Return any library's error as one line of limited length.

    >>> summarize(ImportError("libcublas.so.12:\\n    no such file"))
    'ImportError: libcublas.so.12: no such file'
    """
    line = " ".join(f"{type(error).__name__}: {error}".split())
    return line if len(line) <= 400 else line[:397] + "..."
