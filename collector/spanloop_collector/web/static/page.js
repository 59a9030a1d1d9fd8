// What every page does: local times, the theme, shortcuts, and small conveniences asked for by data- attributes.
import { sendFormsInBackground } from "./forms.js";

const thisYear = new Date().getFullYear();
const clock = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const recent = new Intl.DateTimeFormat(undefined, { ...clock, second: "2-digit" });
const older = new Intl.DateTimeFormat(undefined, { ...clock, year: "numeric" });

export function localTimes(within) {
  for (const time of within.querySelectorAll("time[datetime]")) {
    const moment = new Date(time.dateTime);
    if (Number.isNaN(moment.getTime())) continue;
    time.title = time.dateTime;
    time.textContent = (moment.getFullYear() === thisYear ? recent : older).format(moment);
  }
}

function parsed(html) {
  const page = new DOMParser().parseFromString(html, "text/html");
  localTimes(page);
  return page;
}

/** A page or a part of one from this collector, parsed but not yet shown. Throws unless the answer is that page. */
export async function fetchHtml(url, options) {
  const reply = await fetch(url, { redirect: "manual", ...options });
  if (!reply.ok) throw new Error(`the collector answered ${reply.status}`, { cause: reply });
  return parsed(await reply.text());
}

/** Whether a key press is meant as a shortcut, and not as typing or as a choice in an input method. */
export function isShortcut(event) {
  const typing = event.target.closest?.("input:not([type=checkbox], [type=radio]), textarea, select");
  return !(typing || event.isComposing || event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented);
}

function switchTheme() {
  const root = document.documentElement;
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  document.cookie = `spanloop_theme=${root.dataset.theme}; path=/; max-age=31536000; samesite=lax`;
  document.dispatchEvent(new Event("themechange"));
}

async function copy(button) {
  await navigator.clipboard.writeText(button.dataset.copy);
  button.dataset.copied = "";
  setTimeout(() => delete button.dataset.copied, 1500);
}

function moveRow(step) {
  const rows = [...document.querySelectorAll("[data-row]")];
  const at = rows.indexOf(document.activeElement);
  rows[at < 0 ? 0 : at + step]?.focus();
}

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.isComposing && event.target.matches("input, textarea")) event.target.blur();
  if (!isShortcut(event)) return;
  const target = document.querySelector(`[data-key="${CSS.escape(event.key)}"]`);
  if (target) {
    event.preventDefault();
    if (target.matches("input:not([type=checkbox], [type=radio]), textarea")) target.focus();
    else if (!event.repeat) target.click();
  } else if (event.key === "j" || event.key === "k") {
    moveRow(event.key === "j" ? 1 : -1);
  }
});

document.addEventListener("click", (event) => {
  const control = event.target.closest("a, button, input, select, textarea, summary, label");
  if (control?.matches("[data-theme-switch]")) switchTheme();
  if (control?.matches("[data-copy]")) copy(control);
  if (control?.matches("[data-back]")) history.back();
  const row = !control && getSelection().isCollapsed && event.target.closest("tr")?.querySelector("a[data-row]");
  if (row && (event.ctrlKey || event.metaKey)) window.open(row.href);
  else if (row) row.click();
});

document.addEventListener("change", (event) => {
  if (event.target.matches("[data-submits]")) event.target.form.requestSubmit();
});

sendFormsInBackground(parsed);

// What a long page has folded away is fetched when it is unfolded. Without this script, a link leads to it.
document.addEventListener(
  "toggle",
  async ({ target }) => {
    const link = target.open && target.querySelector(":scope > a[data-fold]");
    if (!link) return;
    link.ariaBusy = "true";
    try {
      link.replaceWith(...(await fetchHtml(link.href)).querySelector("#fold").childNodes);
    } catch {
      link.ariaBusy = "false";
    }
  },
  true,
);

// A filter's address holds only what was filled in, with its times in UTC, so that it means the same to everyone.
for (const form of document.querySelectorAll("form:not([method=post])")) {
  const times = [...form.querySelectorAll("input[type=datetime-local]")];
  for (const input of times.filter((each) => each.value)) {
    const moment = new Date(`${input.value}Z`);
    input.value = new Date(moment - moment.getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
  }
  form.addEventListener("formdata", ({ formData }) => {
    for (const input of times) if (input.value) formData.set(input.name, new Date(input.value).toISOString());
    const entries = [...formData];
    for (const [name] of entries) formData.delete(name);
    for (const [name, value] of entries) if (value !== "") formData.append(name, value);
    if (formData.has("metadata_key") && formData.has("metadata_value")) {
      formData.set(`metadata.${formData.get("metadata_key").trim()}`, formData.get("metadata_value"));
      formData.delete("metadata_key");
      formData.delete("metadata_value");
    }
  });
}

// Browsers offer the clipboard only over HTTPS and on loopback.
if (!navigator.clipboard) for (const button of document.querySelectorAll("[data-copy]")) button.hidden = true;
const current = document.querySelector(".sidebar [aria-current]");
if (current) current.parentElement.scrollLeft = current.offsetLeft - innerWidth / 3;
localTimes(document);
