// The entry point of the offline page.

import { mountStored } from "./stored.js";

for (const view of JSON.parse(document.getElementById("views").textContent))
  mountStored(document.body, view, "This was not saved with the page. Open the view in a notebook to see it.");

const dark = matchMedia("(prefers-color-scheme: dark)");
const follow = () => (document.documentElement.dataset.theme = dark.matches ? "dark" : "light");
dark.addEventListener("change", follow);
follow();
