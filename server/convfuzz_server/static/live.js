// Keeps the parts of a page that are marked data-live equal to what the server would send now.

const CLOCK_SECONDS = 60; // For "3 min ago".
const rendered = new WeakMap();
let stream, timer, pressed, fetching, stale;
let last = performance.now();

const parts = () => document.querySelectorAll("[data-live]");

function remember() {
  for (const part of parts()) if (!rendered.has(part)) rendered.set(part, part.outerHTML);
}

/** Whether replacing a part now would take a selection, a click, a form or a request from the user. */
function inUse(part) {
  const selection = getSelection();
  const selected = !selection.isCollapsed && selection.containsNode(part, true);
  return selected || part.open || part.contains(pressed ?? null) || part.querySelector(".htmx-request");
}

function replace(part, fresh) {
  const focused = part.contains(document.activeElement) && document.activeElement;
  const scrolled = part.firstElementChild?.scrollLeft;
  rendered.set(fresh, fresh.outerHTML);
  part.replaceWith(fresh);
  htmx.process(fresh);
  if (scrolled && fresh.firstElementChild) fresh.firstElementChild.scrollLeft = scrolled;
  if (focused) {
    const key = (element) => element.id || element.href || element.dataset.copy;
    const twins = [...fresh.querySelectorAll("a, button")];
    twins.find((twin) => key(twin) === key(focused))?.focus({ preventScroll: true });
  }
}

async function refresh() {
  const address = location.href;
  [timer, stale, fetching] = [null, false, true];
  try {
    const response = await fetch(address);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    for (const part of response.ok && address === location.href ? parts() : []) {
      const fresh = page.getElementById(part.id);
      if (!fresh || fresh.outerHTML === rendered.get(part)) continue;
      if (inUse(part)) stale = true;
      else replace(part, fresh);
    }
    document.dispatchEvent(new Event("refreshed"));
  } catch (error) {
    // The server is away. Its stream says so, and asks for a refresh once it is back.
    if (!(error instanceof TypeError)) throw error;
  } finally {
    [fetching, last] = [false, performance.now()];
    if (stale) schedule();
  }
}

function schedule(atOnce = false) {
  stale = true;
  if (fetching || document.hidden) return;
  const seconds = atOnce ? 0 : document.getElementById("main").dataset.every;
  if (atOnce) clearTimeout(timer);
  if (atOnce || !timer) timer = setTimeout(refresh, last + 1000 * seconds - performance.now());
}

/** A browser allows six connections to one server, so only tabs in view keep a stream. */
function listen() {
  stream?.close();
  if (document.hidden) return;
  stream = new EventSource("/api/events");
  const offline = document.getElementById("offline");
  stream.addEventListener("changed", () => schedule());
  stream.onopen = () => (offline.hidden = true);
  stream.onerror = () => {
    offline.hidden = false;
    if (stream.readyState === EventSource.CLOSED) setTimeout(listen, 5000);
  };
}

function countInTitle() {
  const count = document.querySelector("#nav .count")?.textContent;
  document.title = (count ? `(${count}) ` : "") + title;
}

const title = document.title;
remember();
countInTitle();
listen();
document.addEventListener("refreshed", countInTitle);
document.addEventListener("htmx:afterSwap", remember);
document.addEventListener("stale", () => schedule(true));
document.addEventListener("visibilitychange", listen);
addEventListener("pagehide", () => stream?.close());
addEventListener("pageshow", (event) => event.persisted && listen());
addEventListener("pointerdown", (event) => (pressed = event.target));
for (const name of ["pointerup", "pointercancel", "contextmenu"]) {
  addEventListener(name, () => (pressed = null));
}
setInterval(() => schedule(), 1000 * CLOCK_SECONDS);
