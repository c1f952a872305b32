// The entry point for anywidget, which evaluates it again for every widget and can never unload it. It is therefore
// small, and all the widgets of a page share one copy of the remaining code.

import { load } from "./unpack.js";

let loaded;

export default {
  async initialize({ model }) {
    // The page keeps a widget that Python has closed, so its large values are cleared. A model remembers its values
    // from before the last change, so the small one is cleared last.
    model.on("destroy", () => {
      for (const name of ["scene", "_packed", "_version"]) model.set(name, null);
    });
    loaded = await load(model.get("_version"), model.get("_packed"));
  },
  render: (context) => loaded.render(context),
};
