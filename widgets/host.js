// What a view knows of its surroundings: the selection, Python, and the page's theme.

/** Listeners that last as long as their element stays inside `root`. */
class Listeners {
  constructor(root) {
    Object.assign(this, { root, all: [] });
  }

  add(element, listen) {
    this.all.push({ element, listen });
  }

  call() {
    this.all = this.all.filter(({ element }) => this.root.contains(element));
    for (const { element, listen } of this.all) if (this.root.contains(element)) listen();
  }
}

/** `link` has `selection`, `select(selection)`, `ask(path, question, details)` and `isLive`. */
export class Host {
  constructor(root, link) {
    Object.assign(this, { link, path: [], selections: new Listeners(root), themes: new Listeners(root) });
    const observer = new MutationObserver(() => this.themes.call());
    const attributeFilter = ["theme", "data-theme", "data-jp-theme-light", "data-vscode-theme-kind"];
    for (const element of [document.documentElement, document.body]) observer.observe(element, { attributeFilter });
    this.close = () => observer.disconnect();
  }

  get selection() {
    return this.link.selection;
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
    return Object.assign(Object.create(this), { path: [...this.path, key] });
  }

  onSelect(element, listen) {
    this.selections.add(element, listen);
  }

  onTheme(element, listen) {
    this.themes.add(element, listen);
  }
}
