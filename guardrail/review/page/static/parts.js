// Pieces that the list, a case and its similar cases share.

import { h } from "./dom.js";
import { NAMES, ago, number, signed } from "./words.js";

const ENFORCED = { escalate: "Withheld", block: "Blocked", allow: "Allowed" };
const MONITORED = { escalate: "Let through, would withhold", block: "Let through, would block", allow: "Allowed" };
const PURPOSES = { appeal: "For appeals", sample: "Sample" };

export const side = (magnitude) => (magnitude < 0 ? "attack" : "benign");

/** Segments from the server, which has cut the text and spelt out what is invisible. */
export const text = (segments) => h("div.text", segments.map(segment));

export function segment({ text, hidden, flagged, matched, magnitude, traced, change }) {
  let node = hidden ? h("span.invisible", { title: hidden }, text) : text;
  if (matched) node = h("span.match", node);
  if (magnitude) node = h(`b.token.${side(magnitude)}`, { title: `Without it, D(x) moves by ${signed(magnitude)}` }, node);
  if (traced) node = h("b.token.attack", node);
  if (change) node = h({ added: "ins", removed: "del", skipped: "span.skipped" }[change], node);
  return flagged ? h("mark", node) : node;
}

export function readings(found) {
  return found.length > 0 && h("div.readings", h("h3", "Decoded, it says"), found.map(text));
}

export const excerptNote = () => h("p.excerpt", "An excerpt, or scrubbed. A decision applies to the whole original text.");

/** A case's label, or else what the guard did with its text. */
export function badge({ label, action, monitored, purpose }) {
  if (label) return h(`span.badge.${label}`, NAMES.label[label]);
  const reason = PURPOSES[purpose] && h("span.pill", PURPOSES[purpose]);
  return [monitored ? h("span.badge", MONITORED[action]) : h(`span.badge.${action}`, ENFORCED[action]), reason];
}

export function when(moment) {
  return h("time", { datetime: moment, title: new Date(moment).toLocaleString() }, ago(moment));
}

export function times({ count, last_seen }) {
  return count > 1 && h("span", `seen ${number(count)} times, last `, when(last_seen));
}

export function origin(names) {
  return Object.entries(names).map(([kind, name]) => h("span.origin", `${kind} `, h("bdi", name)));
}
