import sys
from types import SimpleNamespace

import xlaviz as xv
from tests.view.examples import WIDGET


def test_a_cells_last_line_names_colabs_widget_manager(monkeypatch):
    """Colab adds this by itself only to what goes through `display`."""
    output = SimpleNamespace(enable_custom_widget_manager=lambda: None, _widgets=SimpleNamespace(_installed_url="m.js"))
    monkeypatch.setitem(sys.modules, "google.colab.output", output)
    monkeypatch.setenv("XLAVIZ_WIDGETS", "1")
    data, metadata = xv.IndexingMap.identity([4])._repr_mimebundle_()
    assert data[WIDGET]["model_id"] and metadata[WIDGET] == {"colab": {"custom_widget_manager": {"url": "m.js"}}}
