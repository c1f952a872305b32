"""The hook through which values of every layer show their view in a notebook."""

from typing import Any


class Viewable:
    """A value that draws itself as a cell's last line.

    The view layer is loaded on first display, so that compiling never pays for matplotlib or the widgets.
    """

    __slots__ = ()

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> Any:
        from xlaviz.view.hooks import mimebundle

        return mimebundle(self)

    def explore(self, *arrays: Any, **options: Any) -> Any:
        """Open the view with options, as `xlaviz.explore` does."""
        from xlaviz.view.handle import explore

        return explore(self, *arrays, **options)
