// Keeps a page current by fetching it again, and sends forms without leaving it.
// All markup comes from the server, and every page can be read and used without this script.

import { restoreDraft, restoreTicks } from "./drafts.js";
import { morph } from "./morph.js";

const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];
const CLOCK = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const FORMATS = {
  clock: new Intl.DateTimeFormat(undefined, CLOCK),
  date: new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", ...CLOCK }),
  whole: new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" }),
};
const MOST_KEPT = 100; // cards that a refresh asks about
const SETTLING_MS = 600;
const relative = new Intl.RelativeTimeFormat("en");
let timer;
let latestRequest = 0;

const all = (selector, within = document) => [...within.querySelectorAll(selector)];

function ago(date) {
  const seconds = (date - Date.now()) / 1000;
  const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? [];
  return unit ? relative.format(Math.round(seconds / size), unit) : "just now";
}

function localizeTimes(page) {
  for (const time of all("time", page)) {
    const date = new Date(time.dateTime);
    time.textContent = FORMATS[time.dataset.style]?.format(date) ?? ago(date);
    time.title = FORMATS.whole.format(date);
  }
}

async function load(url, options) {
  const response = await fetch(url, options);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  localizeTimes(page);
  for (const box of all("[name^='tick:']", page)) box.removeAttribute("checked");
  for (const box of all("[name^='tick:']")) box.checked = box.checked; // from now on, the person's
  return [response, page];
}

function verdict(text, tone) {
  return Object.assign(document.createElement("p"), { className: `verdict ${tone}`, textContent: text });
}

// Changes the page without sliding another card's button under the pointer or the focus.
function steadily(change) {
  const cards = all(".question");
  const focused = document.activeElement.closest(".question");
  const anchor = document.querySelector(".question:hover") ?? focused;
  const before = new Map(cards.map((card) => [card, card.getBoundingClientRect()]));
  const footers = new Map(cards.map((card) => [card, card.querySelector(".choices")?.getBoundingClientRect().top]));
  const shrinkable = new Set(cards.filter((card) => card.querySelector("details[open]")));
  change();
  for (const card of cards) {
    if (card.matches(".closed") && !shrinkable.has(card)) card.style.minHeight ||= `${before.get(card).height}px`;
    if (!card.matches(".closed")) card.style.minHeight = "";
  }
  if (anchor) scrollBy(0, anchor.getBoundingClientRect().top - before.get(anchor).top);
  for (const card of cards) {
    const top = card.querySelector(".choices")?.getBoundingClientRect().top;
    if (top === undefined || Math.abs(top - footers.get(card)) < 4) continue;
    card.toggleAttribute("data-is-settling", true);
    setTimeout(() => card.removeAttribute("data-is-settling"), SETTLING_MS);
  }
  if (focused && !focused.contains(document.activeElement)) focused.focus({ preventScroll: true });
  all(".question").forEach(restoreDraft);
}

function showPulse(trouble) {
  const pulse = document.getElementById("pulse");
  const text = trouble ?? "Live";
  if (pulse.textContent !== text) pulse.textContent = text;
  pulse.classList.toggle("lost", Boolean(trouble));
}

function markGone(item) {
  item.toggleAttribute("data-final", true);
  for (const control of all(".choices, input", item)) control.remove();
  item.append(verdict("This call has been erased, or is no longer within your reach.", "faint"));
}

async function refresh() {
  const mine = ++latestRequest;
  const url = new URL(location.href);
  const kept = all("[data-call]:not([data-final])").slice(-MOST_KEPT);
  if (!document.querySelector("main.together")) for (const item of kept) url.searchParams.append("also", item.id);
  try {
    const [response, page] = await load(url);
    if (mine !== latestRequest) return;
    const isOurs = response.ok && page.getElementById("pulse");
    if (isOurs) {
      steadily(() => {
        kept.filter((item) => !page.getElementById(item.id)).forEach(markGone);
        for (const id of ["badge", "main"]) morph(document.getElementById(id), page.getElementById(id));
      });
      document.title = page.title;
      document.body.dataset.refresh = page.body.dataset.refresh;
    }
    showPulse(isOurs ? null : response.status === 401 ? "Signed out" : "Not live");
  } catch {
    showPulse("Not live");
  }
  schedule();
}

function schedule(seconds = Number(document.body.dataset.refresh)) {
  clearTimeout(timer);
  if (seconds) timer = setTimeout(refresh, 1000 * (document.hidden ? 30 : seconds));
}

// An answer holds each card as it now stands, with a refusal or an edit to look at, if any.
function showAnswer(page) {
  const cards = all(".question", page);
  const parts = all(".question :is(.reply, .review)", page).map((part) => [part.id, [...part.childNodes]]);
  steadily(() => {
    for (const card of cards) morph(document.getElementById(card.id), card);
    for (const [id, nodes] of parts) document.getElementById(id)?.replaceChildren(...nodes);
  });
  return cards.length > 0;
}

async function send(form, submitter) {
  const card = form.closest(".question");
  const busy = card ?? form;
  if (busy.hasAttribute("data-is-sending")) return;
  const body = new URLSearchParams(new FormData(form, submitter));
  busy.toggleAttribute("data-is-sending", true);
  const typed = () => String(new URLSearchParams(new FormData(form)));
  const typedBefore = typed();
  let message;
  try {
    const [response, page] = await load(form.getAttribute("action"), { method: "POST", body });
    latestRequest++; // a refresh that began earlier knows less
    const hasCards = showAnswer(page);
    message = page.getElementById("message") ?? (hasCards ? null : verdict(`The server answered ${response.status}.`, "bad"));
  } catch {
    message = verdict("No answer came. Once the console is live again, it shows whether this was recorded.", "bad");
  }
  busy.removeAttribute("data-is-sending");
  const review = form.querySelector(".review");
  if (review && typed() !== typedBefore) review.replaceChildren();
  if (message) (card?.querySelector(".reply") ?? document.getElementById("notice")).replaceChildren(message);
  if (review?.isConnected && review.firstElementChild) review.focus();
  else if (!card) document.getElementById("notice").focus();
  card?.querySelector(".reply > *")?.scrollIntoView({ block: "nearest" });
  schedule(0.3);
}

// A day begins at the viewer's own midnight.
function addZones(form) {
  for (const day of all("[type=date]", form)) {
    form.querySelector(`[name=${day.name}_zone]`)?.remove();
    if (!day.value) continue;
    const value = new Date(`${day.value}T${day.name === "to" ? "23:59" : "00:00"}`).getTimezoneOffset();
    form.append(Object.assign(document.createElement("input"), { type: "hidden", name: `${day.name}_zone`, value }));
  }
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return addZones(form);
  event.preventDefault();
  if (!form.dataset.confirm || confirm(form.dataset.confirm)) send(form, event.submitter);
});

// A browser would press the form's first button, and so decide, for someone who meant to tick.
document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !event.target.matches(".question [type=checkbox]")) return;
  event.preventDefault();
  event.target.click();
});

// A button that the keyboard reaches is shown together with the call that it decides.
document.addEventListener("focusin", ({ target }) => {
  if (!target.matches(".question button:focus-visible")) return;
  (target.closest(".review") ?? target.closest(".question")).scrollIntoView({ block: "nearest" });
  target.scrollIntoView({ block: "nearest" });
});

document.addEventListener("click", ({ target }) => {
  if (!target.matches("[data-choose-alike]")) return;
  const boxes = all(".rows [type=checkbox]");
  const toolOf = (box) => box?.closest("li").dataset.tool;
  const tool = toolOf(boxes.find((box) => box.checked) ?? boxes[0]);
  for (const box of boxes) box.checked = toolOf(box) === tool;
});

document.addEventListener("visibilitychange", () => {
  if (!document.hidden && document.body.dataset.refresh) refresh();
});

localizeTimes(document);
restoreTicks();
all(".question").forEach(restoreDraft);
schedule();
