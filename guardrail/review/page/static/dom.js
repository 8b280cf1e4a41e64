// All content enters the page here, and only ever as text nodes.

export const $ = (selector) => document.querySelector(selector);

/** An element from "tag.class.class". A plain object among `parts` holds attributes; falsy parts are left out. */
export function h(name, ...parts) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const part of parts.flat(Infinity).filter(Boolean)) {
    if (typeof part === "string" || part instanceof Node) element.append(part);
    else for (const [key, value] of Object.entries(part)) setAttribute(element, key, value);
  }
  return element;
}

function setAttribute(element, key, value) {
  if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
  else if (key.startsWith("--")) element.style.setProperty(key, value); // the policy forbids style attributes
  else element.setAttribute(key, value);
}

export function notice(sign, title, ...lines) {
  return h("div.notice", h("div.sign", { "aria-hidden": true }, sign), h("h2", title), lines.map((line) => h("p", line)));
}
