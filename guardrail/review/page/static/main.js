// What is on screen, and what each action does to it.

import { Refusal, get, post, takeToken } from "./api.js";
import { $, h, notice } from "./dom.js";
import { Group } from "./group.js";
import { listen } from "./keys.js";
import { drawList, markRow, readFilters, setUpFilters } from "./list.js";
import { drawOverview } from "./overview.js";
import { drawDetail } from "./detail.js";
import { cases, number } from "./words.js";

const GLANCE_MS = 300; // a press that comes sooner after a case appears was meant for the one before
const IDLE_POLL_MS = 5000;
const VIEWS = {
  pending: {
    query: { status: "pending" },
    caption: "withheld ones first",
    empty: ["\u2713", "All clear", "Nothing waits for review. New cases will appear here."],
  },
  decided: {
    query: { status: "decided" },
    caption: "latest first",
    empty: ["\u2026", "No decisions yet", "Decided cases can be found and changed here."],
  },
  attacks: {
    query: { label: "attack", order: "ranked" },
    caption: "least typical first",
    empty: ["\u2026", "No attacks to rank", "Cases that you mark as attacks are ranked here by lexical centrality."],
  },
};

let view = "pending";
let page = { rows: [], offset: 0, previous: null, next: null };
let index = 0;
let shown = null; // the case on screen. While it is null, nothing can be decided
let turn = 0; // an answer is dropped if the reviewer has gone elsewhere since it was asked for
let isWriting = false;
const made = []; // decisions to undo, the latest last

/** Run an action, and show its failure. */
const attempt = (action) => async (...values) => {
  try {
    await action(...values);
  } catch (error) {
    if (error.status === 401) return lock();
    $("#problem span").textContent = error.message;
    $("#problem").hidden = false;
    if (!(error instanceof Refusal)) throw error;
  }
};

function lock() {
  leave();
  document.body.classList.add("locked");
  const advice = ["Open the link that ", h("code", "guardrail review serve"), " printed. It changes at each start."];
  showNotice("!", "This page needs its link", advice);
}

/** Stop taking decisions on what is on screen. Returns a test of whether the caller's work is still wanted. */
function leave() {
  shown?.group.close();
  shown = null;
  $("#detail").ariaBusy = true;
  drawControls();
  const mine = ++turn;
  return () => mine === turn;
}

function show(element) {
  $("#detail").replaceChildren(element);
  $("#detail").ariaBusy = false;
  $("#detail").scrollTop = 0;
  if (!document.activeElement.closest("#filters, dialog")) $("#detail").focus();
}

const showNotice = (...parts) => show(notice(...parts));

function drawControls() {
  const count = 1 + (shown?.group.ticked.length ?? 0);
  const total = count + (shown?.group.unseen ?? 0);
  for (const label of ["benign", "attack"]) {
    $(`#${label}`).disabled = !shown || isWriting || shown.summary.label === label;
    $(`#${label} span`).textContent = total > count ? `${count} of ${total}` : count > 1 ? `${count}` : "";
  }
  $("#undo").disabled = isWriting || made.length === 0;
}

async function load({ offset = page.offset, id, at = index } = {}) {
  const isWanted = leave();
  $("#problem").hidden = true;
  if (view === "overview") {
    $("#overview").replaceChildren(notice("\u2026", "Counting"));
    const overview = await get("overview");
    if (isWanted()) $("#overview").replaceChildren(drawOverview(overview));
    return $("#overview").focus();
  }
  const { filters, grouped, isFiltered } = readFilters(view);
  const order = grouped && view === "pending" ? "grouped" : "work";
  const found = await get("cases", { order, ...filters, ...VIEWS[view].query, offset });
  if (!isWanted()) return;
  if (!found.rows.length && found.previous !== null) return load({ offset: found.previous, at: Infinity });
  page = { ...found, offset };
  drawList(page, VIEWS[view].caption, attempt(open));
  drawProgress();
  if (page.rows.length) {
    const place = page.rows.findIndex((row) => row.summary.id === id);
    return open(place >= 0 ? place : Math.min(at, page.rows.length - 1));
  }
  showNotice(...(isFiltered ? ["?", "No case matches", "Clear a filter. The search minds letter case."] : VIEWS[view].empty));
  if (view === "pending" && !isFiltered) setTimeout(() => isWanted() && attempt(load)(), IDLE_POLL_MS);
}

function drawProgress() {
  const done = made.filter(({ was }) => was === null).reduce((total, { ids }) => total + ids.length, 0);
  Object.assign($("#progress"), { max: done + page.total || 1, value: view === "pending" ? done : 0 });
  document.title = `${view === "pending" && page.total ? `(${number(page.total)}) ` : ""}Guardrail review`;
}

async function open(place) {
  const isWanted = leave();
  const { summary, similar } = page.rows[place];
  markRow((index = place));
  const detail = await get("case", { id: summary.id, similar });
  if (!isWanted()) return;
  const group = new Group(detail.members, similar.length - detail.members.length, drawControls);
  show(drawDetail(detail, group, attempt(takeBack)));
  const opened = (shown = { summary: detail.summary, group, since: Infinity });
  requestAnimationFrame(() => (opened.since = performance.now()));
  drawControls();
}

async function step(by) {
  if (isWriting || view === "overview") return;
  if (page.rows[index + by]) return open(index + by);
  const offset = by > 0 ? page.next : page.previous;
  if (offset !== null) return load({ offset, at: by > 0 ? 0 : Infinity });
}

/** One write at a time. Keys that are pressed meanwhile are dropped, never kept for the next case. */
async function write(path, body) {
  isWriting = true;
  drawControls();
  try {
    await post(path, body);
  } catch (error) {
    if (error.status === 409) await load();
    throw error;
  } finally {
    isWriting = false;
    drawControls();
  }
}

async function decide(label, event) {
  if (!shown || event.timeStamp < shown.since + GLANCE_MS) return;
  const decision = { ids: [shown.summary.id, ...shown.group.ticked], was: shown.summary.label, label };
  const following = page.rows[index + 1]?.summary.id;
  await write("decide", decision);
  made.push(decision);
  say(`Marked ${cases(decision.ids.length)} as ${label}`, label);
  await load({ id: decision.was ? decision.ids[0] : following });
}

async function undo(ids, label) {
  await write("undo", { ids, was: label });
  say(`Took back the decision on ${cases(ids.length)}`);
}

async function undoLast() {
  const decision = made.pop();
  await undo(decision.ids, decision.label).catch((error) => {
    if (error.status !== 409) made.push(decision); // it can be tried again
    drawControls();
    throw error;
  });
  await load({ id: decision.ids[0] });
}

async function takeBack() {
  if (!shown || isWriting) return;
  const { id, label } = shown.summary;
  await undo([id], label);
  const own = made.findLast(({ ids }) => ids.includes(id)); // which Undo must not take back a second time
  if (own?.ids.length === 1) made.splice(made.indexOf(own), 1);
  else own?.ids.splice(own.ids.indexOf(id), 1);
  await load({ id });
}

function say(message, label = "plain") {
  $("#status").replaceChildren(h(`span.${label}`, message));
}

const restart = attempt(() => load({ offset: 0, at: 0 }));

function switchTo(name) {
  view = name;
  page = { rows: [], offset: 0, previous: null, next: null };
  for (const tab of document.querySelectorAll("[data-view]")) tab.ariaCurrent = tab.dataset.view === name;
  $("#rows").replaceChildren();
  $("#overview").hidden = name !== "overview";
  $("#side").hidden = $("#desk").hidden = name === "overview";
  restart();
}

function start() {
  takeToken();
  document.body.classList.remove("locked");
  switchTo("pending");
}

const clicks = {
  "#benign": (event) => decide("benign", event),
  "#attack": (event) => decide("attack", event),
  "#undo": undoLast,
  "#retry": () => load(),
  "#previous": () => load({ offset: page.previous, at: 0 }),
  "#next": () => load({ offset: page.next, at: 0 }),
  "#help-button": () => $("#help").showModal(),
};
for (const [selector, action] of Object.entries(clicks)) $(selector).addEventListener("click", attempt(action));
for (const tab of document.querySelectorAll("[data-view]")) tab.addEventListener("click", () => switchTo(tab.dataset.view));
listen({
  j: attempt(() => step(1)),
  k: attempt(() => step(-1)),
  x: () => shown?.group.toggleAll(),
  ...Object.fromEntries([..."123456789"].map((digit) => [digit, () => shown?.group.toggle(digit - 1)])),
});
setUpFilters(restart);
addEventListener("hashchange", start);
start();
