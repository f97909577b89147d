// What every page shares: messages, copying, dialogs, the theme and the keyboard.

let fading;

function say(text) {
  const toast = document.getElementById("toast");
  toast.textContent = text;
  clearTimeout(fading);
  fading = setTimeout(() => (toast.textContent = ""), 2000 + 60 * text.length);
}

// Errors beside their fields

function clearProblems(form) {
  for (const place of form.querySelectorAll("[data-problem]")) place.textContent = "";
  for (const input of form.querySelectorAll("[aria-invalid]")) input.removeAttribute("aria-invalid");
}

function showProblems(source, { fields }) {
  const form = source.closest("form");
  const find = (attribute, value) => form?.querySelector(`[${attribute}="${CSS.escape(value)}"]`);
  if (form) clearProblems(form);
  for (const [field, detail] of Object.entries(fields)) {
    const place = find("data-problem", field) ?? find("data-problem", "");
    if (place) place.textContent = `${place.textContent} ${detail}`.trim();
    else say(detail);
    (find("data-for", field) ?? find("name", field))?.setAttribute("aria-invalid", "true");
  }
  if ("preview" in source.dataset) source.replaceChildren();
  else form?.querySelector("[aria-invalid]")?.focus();
}

document.addEventListener("refused", (event) => showProblems(event.target, event.detail));
document.addEventListener("htmx:sendError", () => say("The server did not answer."));
document.addEventListener("htmx:responseError", ({ detail: { xhr } }) => {
  say(xhr.status === 401 ? "Reload the page to give the token." : `That failed (${xhr.status}).`);
});
// After a change, go where data-then says, with the id that the server answered; or else refresh.
document.addEventListener("htmx:afterRequest", ({ detail: { elt, xhr, successful, requestConfig } }) => {
  const changed = requestConfig.verb !== "get" && !("preview" in elt.dataset);
  if (!changed || !successful || xhr.getResponseHeader("HX-Trigger")) return;
  elt.closest("dialog")?.close();
  if (elt.dataset.then) location.assign(elt.dataset.then.replace("{id}", () => JSON.parse(xhr.response).id));
  else document.dispatchEvent(new Event("stale"));
});
document.addEventListener("htmx:afterSwap", ({ target }) => {
  if ("preview" in target.dataset && target.querySelector("code")) clearProblems(target.closest("form"));
});
document.addEventListener("htmx:beforeRequest", (event) => {
  const source = event.target;
  if (source.matches("form")) clearProblems(source);
  if (source.id === "replay") document.getElementById("answer").replaceChildren();
  if (!source.dataset.mostBytes) return;
  // The server would hang up on a file this large before the browser had read its answer.
  const files = [...source.querySelectorAll("[type=file]")].flatMap((input) => [...input.files]);
  const limit = Number(source.dataset.mostBytes);
  if (files.reduce((sum, file) => sum + file.size, 0) > limit) {
    event.preventDefault();
    const detail = `That is over ${limit >> 20} MB. Run convfuzz check on it in a terminal.`;
    showProblems(source, { fields: { model: detail } });
  }
});

// Buttons

async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // Plain HTTP from another machine has no clipboard API.
  const area = Object.assign(document.createElement("textarea"), { value: text });
  document.body.append(area);
  area.select();
  const copied = document.execCommand("copy");
  area.remove();
  if (!copied) throw new Error("the browser refused");
}

async function fetched(address) {
  const response = await fetch(address);
  if (!response.ok) throw new Error((await response.json()).detail);
  return response.text();
}

function switchTheme() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  root.dataset.theme = next === system ? "" : next;
  localStorage.setItem("convfuzz-theme", root.dataset.theme);
  document.dispatchEvent(new Event("themed"));
}

document.addEventListener("click", async ({ target }) => {
  const button = target.closest("button");
  if (!button) return;
  const data = button.dataset;
  if (button.id === "theme") switchTheme();
  if (data.dialog) document.getElementById(data.dialog).showModal();
  if ("close" in data) button.closest("dialog").close();
  if (data.copy || data.copyFrom) {
    try {
      await copy(data.copy ?? (await fetched(data.copyFrom)));
      say("Copied.");
    } catch (error) {
      say(`It could not be copied: ${error.message}`);
    }
  }
});

// Keys

function step(by) {
  const rows = [...document.querySelectorAll("[data-row]")];
  rows[Math.max(rows.indexOf(document.activeElement) + by, 0)]?.focus();
}

const KEYS = {
  "/": () => document.querySelector("[type=search]")?.focus(),
  n: () => document.getElementById("campaign") || location.assign("/campaigns/new"),
  j: () => step(1),
  k: () => step(-1),
};

document.addEventListener("keydown", (event) => {
  const typing = event.target.closest("input:not([type=checkbox], [type=radio]), textarea, select, dialog");
  if (typing || event.ctrlKey || event.metaKey || event.altKey || !(event.key in KEYS)) return;
  event.preventDefault();
  KEYS[event.key]();
});
