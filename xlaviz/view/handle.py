"""`explore`, and the View through which Python controls a picture and reads its state."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xlaviz.collector import collecting_rarely
from xlaviz.errors import ArgumentError, shown
from xlaviz.files import atomic_write
from xlaviz.view import bundle
from xlaviz.view.figure import compressed
from xlaviz.view.relation import Data
from xlaviz.view.scenes.table import scene_of

if TYPE_CHECKING:
    from xlaviz.view.widget import Explorer


def explore(value: Any, /, *arrays: Any, **options: Any) -> View:
    """Open the view of a map, a propagation, a kernel, a program, a comparison, a report or a verdict.

    `arrays` are a kernel's inputs, and put real values in its picture. docs/explorer.md lists the options.

    >>> import xlaviz as xv
    >>> program = xv.compile("ENTRY e { x = f32[64,64] parameter(0) \\n ROOT t = f32[64,64] transpose(x), "
    ...                      "dimensions={1,0} }", policy="xla", device="t4")
    >>> view = program.kernels[0].explore(step="shared read", thread=37)
    >>> view.selection["step"], view.selection["thread"]
    (2, 37)
    """
    return View(value, arrays, options)


def export(title: str, values: Iterable[Any], tables: Iterable[tuple[str, Sequence[Sequence[str]]]] = ()) -> str:
    """Return one offline page with some tables, each with a title and a header row, and the view of each value."""
    sheets = ({"kind": "sheet", "title": name, "summary": "", "rows": rows} for name, rows in tables)
    opening = [{"scene": sheet, "selection": {}, "answers": []} for sheet in sheets]
    return bundle.page(title, [*opening, *(explore(value).stored() for value in values)])


def has_widgets() -> bool:
    """Whether displays are live. With XLAVIZ_WIDGETS=0 they are pictures alone, and open no widget."""
    return os.environ.get("XLAVIZ_WIDGETS") != "0"


class View:
    """A value with a selection. As a cell's last line it displays a widget, with a PNG for static viewers."""

    @collecting_rarely()
    def __init__(self, value: Any, arrays: tuple[Any, ...], options: Data) -> None:
        self._serial = 0
        self._cached_data: Data | None = None
        self._widget: Explorer | None = None
        self._scene, options = scene_of(value, arrays, options)
        self._selection = self._selected(self._scene.first_selection(), options)

    @property
    def value(self) -> Any:
        """What is shown, with any change made through the knobs."""
        return self._scene.value

    @property
    def kernel(self) -> Any:
        """The kernel that is shown, as the knobs have left it. In a program's view, the one that is open."""
        scene = self._scene.child(key) if (key := self.selection.get("open")) else self._scene
        if not hasattr(scene, "kernel"):
            raise ArgumentError("This view shows no single kernel. Use `view.value` to get what it shows.")
        return scene.kernel

    @property
    def selection(self) -> Data:
        """What was last clicked or set, under the names of the options."""
        return dict(self._widget.selection if self._widget else self._selection)

    @property
    def widget(self) -> Explorer:
        """The ipywidget, for use in containers and links. Its traits `selection` and `value` can be observed."""
        if self._widget is None or self._widget.comm is None:
            from xlaviz.view.widget import Explorer

            self._widget = Explorer(self._answer, scene=self._data, selection=self.selection, value=self.value)
        return self._widget

    def select(self, **options: Any) -> None:
        """Change some options, and keep the others."""
        self._selection = self._selected(self.selection, options)
        if self._widget:
            self._widget.selection = self._selection

    def show(self, value: Any, /, *arrays: Any, **options: Any) -> None:
        """Show another value in the same place."""
        new = View(value, arrays, options)
        self._scene, self._selection, self._serial = new._scene, new._selection, self._serial + 1
        self._refresh(selection=self._selection)

    def png(self) -> bytes:
        return self._scene.figure(self.selection).png()

    def svg(self) -> str:
        return self._scene.figure(self.selection).svg()

    def html(self) -> str:
        """Return a page that works offline. Hover and stepping work there; the knobs need Python."""
        return bundle.page(self._data["title"], [self.stored()])

    def stored(self) -> Data:
        """Return all that a page needs to show this view with no Python behind it."""
        return {"scene": self._scene.data(), "selection": self.selection, "answers": list(self._scene.answers())}

    def save(self, path: str | os.PathLike) -> Path:
        """Write a .png, an .svg or an .html file."""
        writers = {".png": self.png, ".svg": lambda: self.svg().encode(), ".html": lambda: self.html().encode()}
        if not isinstance(path, str | os.PathLike) or (file := Path(path)).suffix.lower() not in writers:
            raise ArgumentError(f"Cannot save to {shown(path)}: the name must end in .png, .svg or .html.")
        with atomic_write(file) as draft:
            draft.write_bytes(writers[file.suffix.lower()]())
        return file

    def __repr__(self) -> str:
        return self._scene.text()

    @collecting_rarely()
    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> tuple[Data, Data]:
        """Return the widget and a PNG. Another thread compresses the PNG while the widget's data is made.

        The widget's part comes from anywidget, because Colab needs the metadata that names its widget manager.
        """
        data, metadata = {}, {}
        figure = self._scene.figure(self.selection)
        with ThreadPoolExecutor(1) as pool:
            png = pool.submit(compressed, figure.image())
            if has_widgets():
                data, metadata = self.widget._repr_mimebundle_()
                self._publish_snapshot()
            data |= {"text/plain": repr(self), "image/png": png.result()}
        return data, metadata | {"image/png": {"width": figure.width}}

    def _publish_snapshot(self) -> None:
        """Send the notebook an invisible output, which draws this view when the saved notebook is opened again.

        It must be an output of its own, because JupyterLab prefers a widget to any other format, even a dead one.
        """
        from IPython import get_ipython

        if shell := get_ipython():
            answers = list(self._scene.opening_answers(self.selection))
            script = bundle.snapshot({"scene": self._data, "selection": self.selection, "answers": answers})
            shell.display_pub.publish({"application/javascript": script, "text/plain": ""})

    @property
    def _data(self) -> Data:
        self._cached_data = self._cached_data or self._scene.data() | {"serial": self._serial}
        return self._cached_data

    def _selected(self, selection: Data, options: Data) -> Data:
        if unknown := [name for name in options if name not in self._scene.options]:
            raise ArgumentError(
                f"This view has no option {unknown[0]}. It has: {', '.join(self._scene.options) or 'none'}."
            )
        return self._scene.select(selection, options)

    def _refresh(self, **traits: Any) -> None:
        self._cached_data = None
        if self._widget:
            with self._widget.hold_sync():
                for name, value in {"scene": self._data, **traits, "value": self.value}.items():
                    setattr(self._widget, name, value)

    @collecting_rarely()
    def _answer(self, path: list[str], question: str, details: Data) -> Any:
        scene = self._scene
        for key in path:
            scene = scene.child(key)
        answer = getattr(scene, f"answer_{question}")(**details)
        if question == "turn":
            if path:
                self._scene.child_changed(path[0])
            self._refresh()
        return answer
