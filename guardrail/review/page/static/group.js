// The cases like the open one. Each joins a decision only once it has been on screen, and unless it was left out.

import { $, h } from "./dom.js";
import { badge, excerptNote, origin, readings, text, times } from "./parts.js";
import { save, saved } from "./saved.js";
import { Watch, isOnScreen } from "./watch.js";
import { cases } from "./words.js";

const MAX_LEFT_OUT = 10_000;

export class Group {
  #members;
  #leftOut = new Set(saved("leftOut")); // ids, in any group. Only the reviewer's own tick takes one out again
  #onChange;

  constructor(members, waiting, onChange) {
    this.#onChange = onChange;
    this.#members = members.map((member, index) => this.#draw(member, index));
    this.element =
      members.length > 0 &&
      h(
        "section.group",
        h("h3", `${cases(members.length)} like it`, h("small", "Ticked ones get the same decision")),
        h("p.legend", h("span", h("ins", "Added"), " or ", h("del", "missing"), ", compared with the text above")),
        h("ol", this.#members.map(({ item }) => item)),
        waiting > 0 && h("p.aside", `${cases(waiting)} more will come up afterwards.`),
      );
  }

  /** The summaries of the ticked cases. */
  get ticked() {
    return this.#wanted.filter(({ watch }) => watch.isSeen).map(({ summary }) => summary);
  }

  /** How many will be ticked when they come on screen. */
  get unseen() {
    return this.#wanted.length - this.ticked.length;
  }

  /** Leave a case out, or put it back if it is on screen. Either way, show it. */
  toggle(index) {
    const member = this.#members[index];
    if (!member) return;
    this.#include([member], !this.#wanted.includes(member) && this.#canTick(member));
    member.item.scrollIntoView({ block: "nearest" });
  }

  /** Leave all out, or if all are, put back those that are on screen. */
  toggleAll() {
    if (this.#wanted.length) this.#include(this.#members, false);
    else this.#include(this.#members.filter(this.#canTick), true);
  }

  close() {
    for (const { watch } of this.#members) watch.close();
  }

  get #wanted() {
    return this.#members.filter(({ summary }) => !this.#leftOut.has(summary.id));
  }

  #canTick({ watch, item }) {
    return watch.isSeen && isOnScreen(item);
  }

  #include(members, isIncluded) {
    for (const { summary } of members) this.#leftOut[isIncluded ? "delete" : "add"](summary.id);
    save("leftOut", [...this.#leftOut].slice(-MAX_LEFT_OUT));
    this.#drawTicks();
  }

  #drawTicks() {
    for (const { summary, box, watch } of this.#members) {
      box.disabled = !watch.isSeen;
      box.checked = watch.isSeen && !this.#leftOut.has(summary.id);
    }
    this.#onChange();
  }

  #draw({ summary, differences, is_whole, readings: decoded }, index) {
    const onchange = () => {
      this.#include([{ summary }], box.checked);
      // After a click, Space is meant to scroll. On the box, it would tick it again.
      if (!box.matches(":focus-visible")) $("#detail").focus({ preventScroll: true });
    };
    const box = h("input", { type: "checkbox", disabled: "", "aria-label": `Include similar case ${index + 1}`, onchange });
    const changes = differences.length ? text(differences) : h("p.aside", "The same stored text, from another original.");
    const facts = h("div.facts", badge(summary), origin(summary.origin), times(summary));
    const body = h("div", h("div.end"), changes, readings(decoded), !is_whole && excerptNote(), h("div.end"), facts);
    const item = h("li.member", h("label", box, index < 9 && h("kbd", `${index + 1}`)), body);
    return { summary, box, item, watch: new Watch(body.querySelectorAll(".end, ins, .readings .text"), () => this.#drawTicks()) };
  }
}
