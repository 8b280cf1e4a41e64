// What a reload keeps. It is in sessionStorage, which other tabs and other ports cannot read and no log records.

export const saved = (name) => JSON.parse(sessionStorage.getItem(name));
export const save = (name, value) => sessionStorage.setItem(name, JSON.stringify(value));

/** Move a token out of the address bar and the tab's history. A new one may be someone else's, so nothing else is kept. */
export function takeToken() {
  if (!location.hash) return;
  const token = location.hash.slice(1);
  if (token !== saved("bearer")) sessionStorage.clear();
  save("bearer", token);
  history.replaceState(null, "", location.pathname);
}
