// The editor's fields, and what is typed on a card. A draft is kept for this tab under its call's
// id, so it outlasts paging, Back and a reload, and can appear on no other card.

const TYPED = ":is(textarea, select, input:not([type=hidden], [type=password], [type=checkbox]))[name]";

const keyOf = (card) => `toolbound draft ${card.id}`;

function isChanged(field) {
  if (!field.options) return field.value !== field.defaultValue;
  return field.selectedIndex !== Math.max([...field.options].findIndex((option) => option.defaultSelected), 0);
}

function save(card) {
  const kept = [...card.querySelectorAll(TYPED)].filter((field) => isChanged(field) || field.closest("[data-is-added]"));
  sessionStorage.setItem(keyOf(card), JSON.stringify(kept.map((field) => [field.name, field.value])));
}

// Once something is changed, only the changed call can be approved, after another look at it.
function noteEdit(card) {
  const fields = [...card.querySelectorAll(".fields [name]")];
  const isEdited = fields.some(isChanged) || Boolean(card.querySelector("[data-is-added]"));
  card.toggleAttribute("data-is-edited", isEdited);
  card.querySelector(".review")?.replaceChildren();
}

function addItem(list) {
  const pattern = list.querySelector(":scope > .control > template");
  const key = `${list.dataset.key}.${pattern.parentNode.querySelectorAll(":scope > .field").length}`;
  pattern.insertAdjacentHTML("beforebegin", pattern.innerHTML.replaceAll(`${list.dataset.key}.new`, key));
  pattern.previousElementSibling.toggleAttribute("data-is-added", true);
  return pattern.previousElementSibling;
}

// Typing in a field that is null or left out gives it, and all that it is in, a value.
function giveValue(inside) {
  for (let field = inside.closest(".field"); field; field = field.parentNode.closest(".field")) {
    const mode = field.querySelector(":scope > .mode");
    if (mode && mode !== inside) mode.value = "value";
  }
}

export function restoreDraft(card) {
  if (card.hasAttribute("data-final")) sessionStorage.removeItem(keyOf(card));
  const choices = card.querySelector(".choices:not([data-is-restored])");
  if (!choices) return;
  choices.toggleAttribute("data-is-restored", true);
  const named = (name) => choices.querySelector(`[name="${CSS.escape(name)}"]`);
  for (const [name, value] of JSON.parse(sessionStorage.getItem(keyOf(card)) ?? "[]")) {
    const list = choices.querySelector(`[data-key="${CSS.escape(name.replace(/\.\d+:mode$/, ""))}"]`);
    if (!named(name) && list) addItem(list);
    if (!named(name)) continue;
    named(name).value = value;
    named(name).closest("details")?.toggleAttribute("open", true);
  }
  noteEdit(card);
}

// Back and a reload tick only what was ticked, and so no call that has been asked anew since.
const ticks = () => [...document.querySelectorAll("[name^='tick:']")];

function saveTicks() {
  history.replaceState({ ticked: ticks().filter((box) => box.checked).map((box) => box.id) }, "");
}

export function restoreTicks() {
  for (const box of ticks()) box.checked = history.state?.ticked?.includes(box.id) ?? true;
  if (ticks().length) saveTicks();
}

document.addEventListener("input", ({ target }) => {
  if (ticks().includes(target)) saveTicks();
  const card = target.closest(".question");
  if (!card) return;
  if (target.closest(".fields")) {
    giveValue(target);
    noteEdit(card);
  }
  save(card);
});

document.addEventListener("click", ({ target }) => {
  if (!target.matches("[data-add]")) return;
  const item = addItem(target.closest(".field"));
  const first = item.querySelector(":scope > .control [name]") ?? item.querySelector("[name]");
  first.focus();
  item.querySelector(".mode").dispatchEvent(new Event("input", { bubbles: true }));
});

document.addEventListener("reset", ({ target }) => {
  const card = target.closest(".question");
  for (const item of target.querySelectorAll("[data-is-added]")) item.remove();
  card.querySelector(".reply").replaceChildren();
  setTimeout(() => {  // the fields are reset only after this event
    noteEdit(card);
    save(card);
  });
});
