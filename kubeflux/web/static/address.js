// Everything that a view shows is in its address: #/VIEW?KEY=VALUE.

export function current() {
  const [, view, search] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  return { view: view || "queue", query: Object.fromEntries(new URLSearchParams(search)) };
}

export function to(view, query = {}) {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return `#/${view}${search && "?"}${search}`;
}

/** Changes some keys of the address, without a step in the history or a new view. */
export function amend(changes) {
  const { view, query } = current();
  history.replaceState(null, "", to(view, { ...query, page: "", ...changes }));
  dispatchEvent(new Event("amended"));
}
