// Choosing, folding and finding spans. Each row is a link, so the page also works without this script.
import { fetchHtml, isShortcut } from "./page.js";

const tree = document.querySelector(".spans");
const pane = document.querySelector("#span");
const finder = document.querySelector("[data-find]");
const rows = [...tree.querySelectorAll("a")];
const level = (row) => Number(row.getAttribute("aria-level"));
let chosen = tree.querySelector("[aria-selected]");
let loading;

async function choose(row, byPointer = false) {
  if (!row) return;
  chosen?.removeAttribute("aria-selected");
  chosen?.setAttribute("tabindex", "-1");
  chosen = row;
  row.setAttribute("aria-selected", "true");
  row.removeAttribute("tabindex");
  row.focus({ preventScroll: true });
  row.scrollIntoView({ block: "nearest" });
  loading?.abort();
  const { signal } = (loading = new AbortController());
  pane.ariaBusy = "true";
  try {
    const spanId = new URL(row.href).searchParams.get("span");
    const fresh = await fetchHtml(`/traces/${tree.dataset.trace}/spans/${spanId}`, { signal });
    pane.replaceChildren(...fresh.body.children);
    pane.ariaBusy = "false";
    history.replaceState(null, "", row.href);
    // On a narrow screen the pane is below the tree, where a tap would seem to do nothing.
    const isBelow = pane.getBoundingClientRect().top >= tree.getBoundingClientRect().bottom;
    if (pane.getBoundingClientRect().top < 0 || (byPointer && isBelow)) pane.scrollIntoView();
  } catch {
    // The whole page says what went wrong, or asks to sign in again.
    if (!signal.aborted) location.assign(row.href);
  }
}

function showRows() {
  const words = finder.value.trim().toLowerCase();
  let foldedAt = Infinity;
  for (const row of rows) {
    if (level(row) <= foldedAt) foldedAt = row.ariaExpanded === "false" ? level(row) : Infinity;
    row.hidden = words ? !row.querySelector(".name").textContent.toLowerCase().includes(words) : level(row) > foldedAt;
  }
}

function fold(row, folded) {
  if (!row?.ariaExpanded) return;
  row.ariaExpanded = String(!folded);
  showRows();
}

function beside(step, wanted = (row) => !row.hidden) {
  for (let at = rows.indexOf(chosen) + step; rows[at]; at += step) if (wanted(rows[at])) return rows[at];
  return null;
}

function nextError() {
  const failed = (row) => row.matches(".failed");
  const next = beside(1, failed) ?? rows.find(failed);
  if (next?.hidden) {
    finder.value = "";
    for (const row of rows) row.ariaExpanded &&= "true";
    showRows();
  }
  choose(next);
}

const anywhere = { j: () => choose(beside(1)), k: () => choose(beside(-1)) };
const inTree = {
  ArrowDown: anywhere.j,
  ArrowUp: anywhere.k,
  ArrowRight: () => fold(chosen, false),
  ArrowLeft: () =>
    chosen?.ariaExpanded === "true" ? fold(chosen, true) : choose(beside(-1, (row) => level(row) < level(chosen))),
  Home: () => choose(rows.find((row) => !row.hidden)),
  End: () => choose(rows.findLast((row) => !row.hidden)),
};

document.addEventListener("keydown", (event) => {
  const action = isShortcut(event) && (anywhere[event.key] ?? (tree.contains(event.target) && inTree[event.key]));
  if (!action) return;
  event.preventDefault();
  action();
});

tree.addEventListener("click", (event) => {
  const row = event.target.closest("a");
  if (!row || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (event.target.matches(".twist") && row.ariaExpanded) fold(row, row.ariaExpanded === "true");
  else choose(row, event.detail > 0);
});

finder.addEventListener("input", showRows);
finder.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  event.preventDefault();
  inTree.Home();
});
document.querySelector("[data-next-error]")?.addEventListener("click", nextError);

// Scrolls the tree alone: the question and the scores above it stay in sight.
function revealChosen() {
  const { top } = tree.getBoundingClientRect();
  const inSight = Math.max(Math.min(tree.clientHeight, innerHeight - top), 120);
  const offset = chosen.getBoundingClientRect().bottom - top;
  if (offset > inSight) tree.scrollTop += offset - inSight / 2;
}

if (chosen) revealChosen();
else rows[0].removeAttribute("tabindex");
