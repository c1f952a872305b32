"""What a value shows as a cell's last line."""

from typing import Any

from xlaviz.errors import Error
from xlaviz.indexing.map import IndexingMap
from xlaviz.view.handle import explore
from xlaviz.view.relation import Data


def mimebundle(value: Any) -> tuple[Data, Data]:
    """Return a value's view. One that cannot be drawn shows as text, or typeset if it is a map; `explore` says why."""
    try:
        return explore(value)._repr_mimebundle_()
    except Error:
        data = {"text/plain": repr(value)}
        if isinstance(value, IndexingMap) and not data["text/plain"].startswith("<"):
            data["text/latex"] = f"$\\displaystyle {value.latex()}$"
        return data, {}
