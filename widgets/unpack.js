// Loading the compressed script and style of the views. A page evaluates each version of them once.

const versions = (globalThis[Symbol.for("xlaviz")] ??= {});

export const gunzipJson = (bytes) =>
  new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();

async function evaluate(bytes) {
  const { script, style } = await gunzipJson(bytes);
  document.head.appendChild(document.createElement("style")).textContent = style;
  const url = URL.createObjectURL(new Blob([script], { type: "text/javascript" }));
  return import(url).finally(() => URL.revokeObjectURL(url));
}

/** Resolves to the exports of widget.js. */
export const load = (version, bytes) => (versions[version] ??= evaluate(bytes));
