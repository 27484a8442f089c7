// Makes a part of the page equal to a fresh copy of it by changing only what differs, so that
// focus, scrolling, a selection and whatever is typed all stay.
//
// An element is matched only to one with the same id. What is marked `data-keep` is left alone.
// In a `data-queue`, nothing is removed or reordered: what is new goes at the end.

const CLIENTS_OWN = /^(open|style|data-is-.*)$/;

export function morph(shown, fresh) {
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.data !== fresh.data) shown.data = fresh.data;
  } else if (shown.hasAttribute("data-queue")) {
    for (const item of [...fresh.children]) {
      const match = document.getElementById(item.id);
      if (match) morph(match, item);
      else shown.append(item);
    }
  } else if (!shown.hasAttribute("data-keep")) {
    morphAttributes(shown, fresh);
    morphChildren(shown, fresh);
  }
}

function morphAttributes(shown, fresh) {
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (CLIENTS_OWN.test(name) || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
}

// A form's own `id` is hidden by any field of that name.
const idOf = (node) => node.getAttribute?.("id");

function morphChildren(shown, fresh) {
  let next = shown.firstChild;
  const dropUntil = (end) => {
    while (next !== end) {
      const dropped = next;
      next = next.nextSibling;
      dropped.remove();
    }
  };
  for (const node of [...fresh.childNodes]) {
    const match = matchFor(node, next);
    if (match) {
      dropUntil(match);
      next = match.nextSibling;
      morph(match, node);
    } else {
      shown.insertBefore(node, next);
    }
  }
  dropUntil(null);
}

// A node with no id is looked for only up to the next one that has one.
function matchFor(node, first) {
  for (let each = first; each; each = each.nextSibling) {
    if (each.nodeName === node.nodeName && idOf(each) === idOf(node)) return each;
    if (!idOf(node) && (idOf(each) || node.nodeType !== Node.ELEMENT_NODE)) return null;
  }
  return null;
}
