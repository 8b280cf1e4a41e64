// The reviewer's own decisions, as they can be undone. Each write raises a case's revision by one.

export class UndoList {
  #made = []; // the latest last

  /** The latest decision: its label, and by id the revision that each case has unless a colleague has changed it. */
  get last() {
    return this.#made.at(-1);
  }

  /** How many cases were pending before they were decided here. */
  get settled() {
    return this.#made.filter(({ was }) => !was).reduce((total, { revisions }) => total + Object.keys(revisions).length, 0);
  }

  add({ label, was, revisions: before }) {
    const revisions = Object.fromEntries(Object.entries(before).map(([id, revision]) => [id, revision + 1]));
    this.#made.push({ label, was, before, revisions });
  }

  /** Record an undo of the cases at these revisions. Where one's previous decision was made here too, it is next. */
  remove(revisions) {
    const madeAt = (id, revision) => this.#made.find((made) => made.revisions[id] === revision);
    for (const [id, revision] of Object.entries(revisions)) {
      const undone = madeAt(id, revision);
      if (!undone) continue;
      delete undone.revisions[id];
      const restored = madeAt(id, undone.before[id]);
      if (restored) restored.revisions[id] = revision + 1;
    }
    this.#made = this.#made.filter((made) => Object.keys(made.revisions).length > 0);
  }

  clear() {
    this.#made = [];
  }
}
