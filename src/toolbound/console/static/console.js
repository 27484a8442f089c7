// Keeps a page current by fetching it again, and sends forms without leaving it.
// All markup comes from the server, and every page can be read and used without this script.

const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];
const STYLES = {
  exact: { dateStyle: "medium", timeStyle: "medium" },
  minute: { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" },
  day: { month: "short", day: "numeric" },
};
const relative = new Intl.RelativeTimeFormat("en");
const served = new Map([...all("[data-live]")].map((part) => [part.id, part.innerHTML]));
let timer;
let latestRefresh = 0;

function all(selector, within = document) {
  return within.querySelectorAll(selector);
}

function ago(date) {
  const seconds = (date - Date.now()) / 1000;
  const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? [];
  return unit ? relative.format(Math.round(seconds / size), unit) : "just now";
}

function localizeTimes() {
  for (const time of all("time")) {
    const date = new Date(time.dateTime);
    const style = STYLES[time.dataset.style];
    const text = style ? date.toLocaleString(undefined, style) : ago(date);
    if (time.textContent !== text) time.textContent = text;
    time.title ||= date.toLocaleString();
  }
}

async function load(url, options) {
  const response = await fetch(url, options);
  return [response, new DOMParser().parseFromString(await response.text(), "text/html")];
}

function updateParts(page) {
  for (const fresh of all("[data-live]", page)) {
    const part = document.getElementById(fresh.id);
    const isBeingCopied = !getSelection().isCollapsed && part.contains(getSelection().anchorNode);
    if (served.get(fresh.id) === fresh.innerHTML || isBeingCopied) continue;
    served.set(fresh.id, fresh.innerHTML);
    for (const open of all("details[open]", part)) page.getElementById(open.id)?.toggleAttribute("open", true);
    part.replaceChildren(...fresh.childNodes);
  }
}

// Cards are only added at the end and never removed, so no button slides under a pointer.
function updateQueue(page) {
  const queue = document.getElementById("queue");
  if (!queue) return;
  for (const card of all(".question:not(.closed, .sending)", queue)) {
    if (!page.getElementById(card.id)) close(card, verdict("This no longer waits here.", "faint"));
  }
  for (const card of all(".question", page)) {
    const shown = document.getElementById(card.id);
    if (!shown) queue.append(card);
    else if (shown.dataset.wasGone) reopen(shown);
    else updateNews(shown.querySelector(".news"), card.querySelector(".news"));
  }
}

// The user's later messages and the budgets change while a card is open.
function updateNews(shown, fresh) {
  if (shown.innerHTML !== fresh.innerHTML) shown.replaceChildren(...fresh.childNodes);
}

function verdict(text, tone) {
  return Object.assign(document.createElement("p"), { className: `verdict ${tone}`, textContent: text });
}

function close(card, message, isOurs = false) {
  card.classList.add("closed");
  card.dataset.wasGone = isOurs ? "" : "yes";
  card.querySelector(".outcome").replaceChildren(message);
}

function reopen(card) {
  card.classList.remove("closed");
  card.dataset.wasGone = "";
  card.querySelector(".outcome").replaceChildren();
}

function showPulse(trouble) {
  const pulse = document.getElementById("pulse");
  pulse.textContent = trouble ?? "Live";
  pulse.classList.toggle("lost", Boolean(trouble));
}

async function refresh() {
  const mine = ++latestRefresh;
  try {
    const [response, page] = await load(location.href);
    if (mine !== latestRefresh) return;
    if (response.ok) {
      updateParts(page);
      updateQueue(page);
      document.title = page.title;
      document.body.dataset.refresh = page.body.dataset.refresh;
    }
    showPulse(response.ok ? null : response.status === 401 ? "Signed out" : "Not live");
  } catch {
    showPulse("Not live");
  }
  localizeTimes();
  schedule();
}

function schedule() {
  clearTimeout(timer);
  const seconds = Number(document.body.dataset.refresh);
  if (seconds) timer = setTimeout(refresh, 1000 * (document.hidden ? 30 : seconds));
}

async function send(form, submitter) {
  const card = form.closest(".question");
  if (card?.classList.contains("sending")) return;
  const body = new URLSearchParams(new FormData(form, submitter));
  card?.classList.add("sending");
  let isDone = false;
  let message = verdict("No answer came. Once the console is live again, it shows whether this was recorded.", "bad");
  try {
    const [response, page] = await load(form.action, { method: "POST", body });
    isDone = response.ok;
    message = page.querySelector(".verdict") ?? verdict(`The server answered ${response.status}.`, "bad");
  } catch {
    // The message above says so.
  }
  card?.classList.remove("sending");
  if (card && isDone) close(card, message, true);
  else if (card) card.querySelector(".outcome").replaceChildren(message);
  else document.getElementById("notice").replaceChildren(...(isDone ? [] : [message]));
  refresh();
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  if (!form.dataset.confirm || confirm(form.dataset.confirm)) send(form, event.submitter);
});

document.addEventListener("input", ({ target: { form } }) => {
  const button = form?.querySelector("[data-when-edited]");
  if (!button) return;
  button.dataset.usual ??= button.textContent;
  const isEdited = [...form.elements].some((field) => field.type === "textarea" && field.value !== field.defaultValue);
  button.textContent = isEdited ? button.dataset.whenEdited : button.dataset.usual;
});

document.addEventListener("visibilitychange", () => {
  if (!document.hidden && document.body.dataset.refresh) refresh();
});

localizeTimes();
schedule();
