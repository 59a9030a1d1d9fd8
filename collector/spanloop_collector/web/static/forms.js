// Every form that changes something is sent in the background. So a second click sends nothing, and whatever goes
// wrong is said in the form, with the typed text still there.

function say(form, words) {
  const alert = Object.assign(document.createElement("p"), { className: "callout fail sentence refusal", role: "alert" });
  alert.textContent = words;
  (form.matches(".row, .joined") ? form.closest("header, footer") ?? form : form).after(alert);
  alert.scrollIntoView({ block: "nearest" });
}

async function send(form, button, show) {
  const fields = new FormData(form, button);
  const body = form.enctype === "multipart/form-data" ? fields : new URLSearchParams(fields);
  const address = button?.getAttribute("formaction") ?? form.getAttribute("action");
  const reply = await fetch(address, { method: "POST", body, headers: { "x-background-form": "1" } });
  if (reply.status === 204) {
    const next = new URL(reply.headers.get("location"), location.href);
    const isHere = next.pathname + next.search === location.pathname + location.search;
    location.assign(next);
    if (isHere && next.hash) location.reload();
    return true;
  }
  const type = reply.headers.get("content-type") ?? "";
  if (type.includes("json")) say(form, (await reply.json()).detail);
  else if (type.includes("html")) {
    // The answer is this page again, with more to say. A proxy's error page has no such part.
    const part = form.dataset.shows ?? "main";
    const fresh = show(await reply.text()).querySelector(part);
    document.querySelector(part).replaceChildren(...fresh.childNodes);
    document.querySelector(`${part} [autofocus]`)?.focus();
  } else throw new Error(reply.statusText);
  return false;
}

/** `show` parses a page's text. */
export function sendFormsInBackground(show) {
  document.addEventListener("submit", async (event) => {
    const { target: form, submitter: button } = event;
    if (event.defaultPrevented || form.getAttribute("method") !== "post") return;
    event.preventDefault();
    if (form.ariaBusy || (button?.dataset.confirm && !confirm(button.dataset.confirm))) return;
    form.ariaBusy = "true";
    for (const earlier of document.querySelectorAll(".refusal")) earlier.remove();
    try {
      if (await send(form, button, show)) return;
    } catch {
      say(form, "The collector did not answer. What you typed is still here, so try again in a moment.");
    }
    form.ariaBusy = null;
  });
  addEventListener("pageshow", () => document.querySelectorAll("form[aria-busy]").forEach((form) => (form.ariaBusy = null)));
}
