// What the page tells the reviewer outside the case.

import { $, h } from "./dom.js";

/** The outcome of an action. */
export function say(message, tone = "plain") {
  $("#status").replaceChildren(h(`span.${tone}`, message));
}

/** A failed action. `retry` is left out where trying again cannot help. */
export function showProblem(message, retry) {
  $("#problem span").textContent = message;
  $("#problem").hidden = false;
  Object.assign($("#retry"), { hidden: !retry, onclick: retry });
}

export function hideProblem() {
  $("#problem").hidden = true;
}

/** A lasting fault of the server or the queue, or null for none. */
export function warn(message) {
  const sentence = message ? `${message.charAt(0).toUpperCase()}${message.slice(1).replace(/[^.?]$/, "$&.")}` : "";
  if ($("#warning").textContent !== sentence) $("#warning").textContent = sentence; // or a screen reader repeats it
}

export function showReviewer({ name, scopes }) {
  const limits = scopes?.map((scope) => scope ?? "no scope").join(", ");
  for (const place of document.querySelectorAll(".reviewer")) {
    place.replaceChildren(h("span", name && ["Reviewing as ", h("bdi", name)], limits && [" in ", h("bdi", limits)]));
  }
}
