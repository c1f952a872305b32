// The script of the invisible output that comes before each widget in a notebook.
//
// By default JupyterLab saves no widget state, so a reopened notebook has an error in place of each widget. It does
// save and run this output, which then draws the view from its own copy of the data. base.css hides the error, and
// hides the copy again if the widget appears after all.

import { gunzipJson, load } from "./unpack.js";

const WAIT_MS = 400;
const decode = (base64) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));

/** `output` is the element of this output. `code` and `view` are gzipped JSON in base64. */
function restore(output, version, code, view) {
  setTimeout(async () => {
    const widget = output.closest(".jp-OutputArea-child")?.nextElementSibling;
    if (!widget || widget.querySelector(".xv-root, img")) return;
    const [{ renderSnapshot }, stored] = await Promise.all([load(version, decode(code)), gunzipJson(decode(view))]);
    renderSnapshot(output, stored);
  }, WAIT_MS);
}
