// The page's names for the queue's values.

export const NAMES = {
  action: { escalate: "Escalated", block: "Blocked", allow: "Allowed" },
  channel: { user: "User", document: "Document", tool: "Tool", instructions: "Instructions" },
  label: { benign: "Benign", attack: "Attack" },
  purpose: { appeal: "Appeals", sample: "The sample" },
  zone: {
    heuristic_override: "Heuristic override",
    insufficient_context: "Insufficient context",
    heuristic_bias: "Heuristic bias",
    safe: "Safe",
  },
};

export const ZONE_MEANINGS = {
  heuristic_override: "The detector is unsure, and removing one word would change its answer.",
  insufficient_context: "The detector is unsure, and no single word would change its answer.",
  heuristic_bias: "The detector is confident, but removing one word would change its answer.",
  safe: "The detector is confident, of attack or of benign, and no single word would change its answer.",
};

/** For each list: its cases, its order unless the reviewer chooses it, and what it says when it is empty. */
export const VIEWS = {
  pending: {
    selection: { status: "pending" },
    caption: "escalated ones first",
    empty: ["\u2713", "All clear", "Nothing waits for review. New cases will appear here."],
  },
  decided: {
    selection: { status: "decided" },
    order: "work",
    caption: "latest first",
    empty: ["\u2026", "No decisions yet", "Decided cases can be found and changed here."],
  },
  attacks: {
    selection: { label: "attack" },
    order: "ranked",
    caption: "least typical first",
    empty: ["\u2026", "No attacks to rank", "Cases that you mark as attacks are ranked here by how unusual they are."],
  },
};

export const NO_MATCH = [
  "?",
  "No case matches",
  "Clear a filter, or look in another list.",
  "A reference finds nothing if its case has expired, was never queued, or is outside your scopes.",
];

export const CHANNEL_RULES = {
  user: "Orders are normal here",
  document: "Here, text that redirects the model is an attack",
  tool: "Here, text that redirects the model is an attack",
  instructions: "Here, overrides, concealment and planted orders count as attacks",
};

export const CALL_RULE = "Benign lets this call run, with these arguments, for this subject and thread";

export const kindOf = ({ channel, is_call }) => (is_call ? "Tool call" : NAMES.channel[channel]);
export const number = (value) => value.toLocaleString("en");
export const cases = (count) => `${number(count)} ${count === 1 ? "case" : "cases"}`;
export const signed = (value) => `${value < 0 ? "\u2212" : "+"}${Math.abs(value).toFixed(2)}`;

const RELATIVE = new Intl.RelativeTimeFormat("en", { style: "narrow" });
const SECONDS = { day: 86400, hour: 3600, minute: 60 };

export function ago(moment) {
  const passed = (Date.now() - Date.parse(moment)) / 1000;
  const unit = Object.keys(SECONDS).find((name) => passed >= SECONDS[name]);
  return unit ? RELATIVE.format(-Math.floor(passed / SECONDS[unit]), unit) : "just now";
}
