// A view with no Python behind it: in an offline page, or in a notebook that was saved and opened again.

import { createRoot, mount } from "./app.js";
import { NoPythonError } from "./dom.js";
import { Host, announce } from "./host.js";

/** Draw what `View.stored` returns inside `parent`. `apology` is shown in place of an answer that was not stored. */
export function mountStored(parent, { scene, selection, answers }, apology) {
  const replies = new Map(answers.map(([key, reply]) => [JSON.stringify(key), reply]));
  const root = parent.appendChild(createRoot());
  const host = new Host({
    isLive: false,
    selection,
    select(changed) {
      this.selection = changed;
      announce(root, "select");
    },
    async ask(path, question) {
      const reply = replies.get(JSON.stringify([...path, question]));
      if (!reply) throw new NoPythonError(apology);
      if (reply.error) throw new Error(reply.error);
      return reply.answer;
    },
  });
  mount(root, scene, host);
  return root;
}
