"""What a value shows as a cell's last line."""

from typing import Any

from xlaviz.errors import Error
from xlaviz.indexing.map import IndexingMap
from xlaviz.view.handle import explore
from xlaviz.view.relation import Data


def mimebundle(value: Any) -> tuple[Data, Data]:
    """Return a value's view. One that cannot be drawn shows as text, with the reason; a map is typeset."""
    try:
        return explore(value)._repr_mimebundle_()
    except Error as error:
        data = {"text/plain": f"{value!r}\nNo picture: {error}"}
        if isinstance(value, IndexingMap) and not repr(value).startswith("<"):
            data["text/latex"] = f"$\\displaystyle {value.latex()}$"
        return data, {}
