// Keeps a list current by asking for its page again.
import { fetchHtml } from "./page.js";

const results = document.querySelector("[data-live]");
const EVERY_MS = Number(results?.dataset.live || 3000);
const light = document.querySelector(".live");
let shown = results?.textContent;
let touchedAt = -Infinity;

function replaceRows(fresh) {
  // Rows must not move under a pointer that is about to click, nor a selection vanish before it is copied.
  const selecting = !getSelection().isCollapsed && results.contains(getSelection().anchorNode);
  if (fresh.textContent === shown || selecting || performance.now() - touchedAt < EVERY_MS) return;
  const address = (row) => row.getAttribute("href");
  const known = new Set([...results.querySelectorAll("[data-row]")].map(address));
  const focused = results.contains(document.activeElement) && address(document.activeElement);
  shown = fresh.textContent;
  results.replaceChildren(...fresh.children);
  for (const row of results.querySelectorAll("[data-row]")) {
    if (!known.has(address(row))) row.closest("tr").classList.add("arrived");
    if (address(row) === focused) row.focus({ preventScroll: true });
  }
}

// Work that was being followed is done. Only its own part is replaced, so nothing that is being typed is lost.
function finish(fresh) {
  const done = !("reloads" in results.dataset) && fresh.getElementById(results.id);
  if (done) results.replaceWith(done);
  else location.reload();
}

function report(state, words) {
  if (light) [light.dataset.state, light.textContent] = [state, words];
}

async function refresh() {
  const began = performance.now();
  if (!document.hidden) {
    try {
      const fresh = await fetchHtml(location.href);
      if (results && !fresh.querySelector("[data-live]")) return finish(fresh);
      if (results) replaceRows(fresh.querySelector("[data-live]"));
      else if (!fresh.querySelector("[data-reload-when-gone]")) location.reload();
      report("on", "Live");
    } catch ({ cause }) {
      // The key no longer counts, so the rows must go.
      if (cause?.type === "opaqueredirect" || cause?.status === 403) return location.reload();
      report("lost", "Reconnecting");
    }
  }
  // A slow search is repeated less often, so that an open tab never keeps the store busy.
  setTimeout(refresh, Math.min(Math.max(EVERY_MS, 10 * (performance.now() - began)), 60_000));
}

results?.addEventListener("pointermove", () => (touchedAt = performance.now()));
if (results || document.querySelector("[data-reload-when-gone]")) setTimeout(refresh, EVERY_MS);
