// Requests to the server. Paths are relative, so that a proxy can put the page under a prefix.

import { saved } from "./saved.js";

const TIMEOUT_MS = 20_000;

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  get needsSignIn() {
    return this.status === 401 || this.status === 403;
  }

  /** Whether the case has changed or gone, so that asking again cannot help. */
  get isStale() {
    return this.status === 404 || this.status === 409;
  }
}

export const get = (path, query = {}) => ask(`${path}?${new URLSearchParams(query)}`, {});
export const post = (path, body) => ask(path, { method: "POST", body: JSON.stringify(body) });

async function ask(path, options) {
  const headers = saved("bearer") ? { Authorization: `Bearer ${saved("bearer")}` } : {};
  const request = new AbortController();
  const timer = setTimeout(() => request.abort(), TIMEOUT_MS);
  try {
    const response = await fetch(`api/${path}`, { ...options, headers, redirect: "manual", signal: request.signal });
    if (response.ok) return await response.json();
    throw await refusalOf(response);
  } catch (error) {
    throw error instanceof Refusal ? error : new Refusal(0, "The server does not answer. Is guardrail review serve still running?");
  } finally {
    clearTimeout(timer);
  }
}

async function refusalOf(response) {
  if (response.type === "opaqueredirect") return new Refusal(403, "Your sign-in has ended. Reload the page.");
  const isOurs = response.headers.get("Content-Type")?.startsWith("text/plain"); // a proxy sends a page of its own
  const cause = isOurs ? await response.text() : `the server answered with status ${response.status}`;
  return new Refusal(response.status, `${cause.charAt(0).toUpperCase()}${cause.slice(1)}.`);
}
