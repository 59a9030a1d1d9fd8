// A verdict is saved without leaving the page, so that the reader keeps their place and can type the note at once.
import { fetchHtml, isShortcut } from "./page.js";

const form = document.querySelector("#label");
const steps = [...document.querySelectorAll(".desk details.deed")];
const OPEN_STEPS = 4;
let saved = Promise.resolve();

function giveVerdict(button) {
  const body = new URLSearchParams(new FormData(form, button));
  const { note, skip, onward } = form.elements;
  for (const each of form.elements.verdict) each.ariaPressed = each === button;
  [skip.hidden, onward.hidden] = [true, false];
  (button.value === "fail" ? note : onward).focus({ preventScroll: true });
  saved = saved.then(async () => {
    try {
      const page = await fetchHtml(form.action, { method: "POST", body, redirect: "follow" });
      document.querySelector("#told").replaceChildren(...page.querySelector("#told").childNodes);
      history.replaceState(null, "", form.action);
    } catch {
      // Sent again as a plain form, whose answer says what is wrong. Nothing may follow it.
      form.append(Object.assign(document.createElement("input"), { type: "hidden", name: "verdict", value: button.value }));
      form.ariaBusy = true;
      form.submit();
      await new Promise(() => {});
    }
  });
}

form?.addEventListener("submit", (event) => {
  event.preventDefault();
  if (form.ariaBusy) return;
  if (event.submitter?.name === "verdict") return giveVerdict(event.submitter);
  form.ariaBusy = true;
  saved.then(() => form.submit());
});

form?.elements.note.addEventListener("keydown", (event) => {
  // Safari ends a composition before the key that confirms it, which then has only this code to tell it by.
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
  event.preventDefault();
  // Before a verdict it only leaves the box, so that the next key can give one.
  if (form.elements.onward.hidden) event.target.blur();
  else form.requestSubmit(form.elements.onward);
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "e" || !isShortcut(event)) return;
  const open = steps.some((step) => !step.open);
  for (const step of steps) step.open = open;
});

// A note that was typed is kept, wherever the reader goes next.
addEventListener("pagehide", () => {
  if (!form || form.ariaBusy || form.elements.note.value === form.elements.note.defaultValue) return;
  const body = new URLSearchParams(new FormData(form));
  fetch(form.action, { method: "POST", body, keepalive: true, headers: { "x-background-form": "1" } });
});

// An answer cannot be judged without what the tools returned.
if (steps.length <= OPEN_STEPS) for (const step of steps) step.open = true;
addEventListener("pageshow", (event) => event.persisted && location.reload());
