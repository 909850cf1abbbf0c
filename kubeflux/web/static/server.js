// Questions to `kubeflux ui`, and the clock that its answers go by.

let clock = { now: Date.now() / 1000, frozen: false, heard: performance.now() };

export const now = () => clock.now + (clock.frozen ? 0 : (performance.now() - clock.heard) / 1000);

export async function about() {
  const found = await answer(fetch("/api/about", { signal: AbortSignal.timeout(15000) }));
  clock = { now: found.now, frozen: found.frozen, heard: performance.now() };
  return found;
}

export const get = (path, query = {}) => answer(fetch(`/api/${path}?${new URLSearchParams(query)}`));

export const post = (path, body) =>
  answer(
    fetch(`/api/${path}`, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(body),
    }),
  );

async function answer(request) {
  const response = await request.catch(() => {
    throw new Error("kubeflux ui does not answer. Is it still running?");
  });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response.json();
}
