// The entry point for anywidget.

import { createRoot, mount } from "./app.js";
import { Host } from "./host.js";

function render({ model, el }) {
  const waiting = new Map();
  const root = el.appendChild(createRoot());
  const host = new Host(root, {
    isLive: true,
    get selection() {
      return model.get("selection");
    },
    select(selection) {
      model.set("selection", selection);
      model.save_changes();
    },
    ask: (path, question, details) =>
      new Promise((resolve, reject) => {
        const id = String(Math.random());
        waiting.set(id, { resolve, reject });
        model.send({ id, path, question, details });
      }),
  });
  let serial = null;
  const listeners = {
    "change:scene": () => serial !== (serial = model.get("scene").serial) && mount(root, model.get("scene"), host),
    "change:selection": () => host.selections.call(),
    "msg:custom": ({ id, answer, error }) => {
      const asker = waiting.get(id);
      if (error) asker?.reject(new Error(error));
      else asker?.resolve(answer);
      waiting.delete(id);
    },
  };
  for (const [name, listen] of Object.entries(listeners)) model.on(name, listen);
  listeners["change:scene"]();
  return () => {
    for (const [name, listen] of Object.entries(listeners)) model.off(name, listen);
    host.close();
  };
}

export default { render };
