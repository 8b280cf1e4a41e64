// Whether the reviewer has had every one of some elements on screen.

import { $ } from "./dom.js";

const SCROLL_SHARE = 0.8; // of the visible height

export class Watch {
  #unseen;
  #observer;

  constructor(elements, onSeen = () => {}) {
    this.#unseen = new Set(elements);
    this.#observer = new IntersectionObserver((entries) => {
      for (const { target, isIntersecting } of entries) if (isIntersecting) this.#unseen.delete(target);
      if (!this.isSeen) return;
      this.close();
      onSeen();
    });
    for (const element of elements) this.#observer.observe(element);
  }

  get isSeen() {
    return this.#unseen.size === 0;
  }

  /** Scroll towards the first unseen element, by less than a screen, so that nothing is skipped. */
  advance() {
    const [next] = this.#unseen;
    const pane = $("#detail");
    const isAbove = next.getBoundingClientRect().top < pane.getBoundingClientRect().top;
    pane.scrollBy(0, (isAbove ? -1 : 1) * SCROLL_SHARE * pane.clientHeight);
  }

  close() {
    this.#observer.disconnect();
  }
}

export function isOnScreen(element) {
  const [own, pane] = [element, $("#detail")].map((each) => each.getBoundingClientRect());
  return own.bottom > pane.top && own.top < pane.bottom;
}
