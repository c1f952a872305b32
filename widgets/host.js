// What a view knows of its surroundings: the selection, Python, and the page's theme.

/** Listen for "select", "scene" or "theme". Only the element holds the listener, so both are collected together. */
export function listen(element, topic, listener) {
  element.setAttribute(`data-xv-${topic}`, "");
  element.addEventListener(`xv-${topic}`, listener);
}

export function announce(root, topic) {
  for (const element of root.querySelectorAll(`[data-xv-${topic}]`)) {
    if (root.contains(element)) element.dispatchEvent(new Event(`xv-${topic}`));
  }
}

// JupyterLab hides its page while it changes theme, so the new colours are read a frame later.
const themes = new MutationObserver(() => requestAnimationFrame(() => announce(document, "theme")));
const attributeFilter = ["theme", "data-theme", "data-jp-theme-light", "data-vscode-theme-kind"];
for (const element of [document.documentElement, document.body]) themes.observe(element, { attributeFilter });

/** `link` has `scene`, `selection`, `select(selection)`, `ask(path, question, details)` and `isLive`. */
export class Host {
  constructor(link, path = []) {
    Object.assign(this, { link, path, isLive: link.isLive });
  }

  get selection() {
    return this.link.selection;
  }

  /** The outermost scene, as the knobs have left it. */
  get scene() {
    return this.link.scene;
  }

  select(changes) {
    this.link.select({ ...this.selection, ...changes });
  }

  /** Resolves to the answer of the scene's `answer_<question>` in Python. */
  ask(question, details = {}) {
    return this.link.ask(this.path, question, details);
  }

  /** The host of a scene inside this one. They share the selection. */
  child(key) {
    return new Host(this.link, [...this.path, key]);
  }
}
