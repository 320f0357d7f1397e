"use strict";
const REFRESH_MS = 10_000, TIMEOUT_MS = 15_000;
const $ = (selector) => document.querySelector(selector);

function setNotice(notice, text) {
  notice.hidden = !text;
  if (notice.textContent !== text) notice.textContent = text;
}

function getNodeKey(node) {
  return `${node.nodeName} ${node.dataset?.key || node.id || node.getAttribute?.("href") || ""}`;
}

// Nodes are updated in place, so that the focus, open details and typed values persist.
function patchChildren(parent, updatedParent) {
  const unused = Map.groupBy(parent.childNodes, getNodeKey);
  const children = [...updatedParent.childNodes].map((updated) => {
    const node = unused.get(getNodeKey(updated))?.shift();
    if (node && !node.isEqualNode(updated)) patchNode(node, updated);
    return node ?? updated;
  });
  for (const node of [...unused.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const child of children) {
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
}

function patchNode(node, updated) {
  if (!node.attributes) return void (node.data = updated.data);
  if (node.matches("input:focus")) return;
  if (node.matches("details")) updated.open = node.open;
  for (const name of node.getAttributeNames()) if (!updated.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of updated.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  patchChildren(node, updated);
}

async function refreshPage({ preserveSelection }) {
  let updated;
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    updated = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {}
  const main = $("main"), updatedMain = updated?.querySelector("main:has(#as-of)");
  if (!updatedMain) {
    document.title = "No answer · modeltap";
    return setNotice($("#offline"), `modeltap is not answering. This page is from ${$("#as-of").textContent}.`);
  }
  setNotice($("#offline"), "");
  const hasNewHeadline = $("h1").textContent !== updatedMain.querySelector("h1").textContent;
  if (hasNewHeadline) $("#news").textContent = updated.title;
  document.title = updated.title;
  const hasSelection = !getSelection().isCollapsed && main.contains(getSelection().anchorNode);
  if (preserveSelection && hasSelection && !hasNewHeadline) return;

  const focused = document.activeElement;
  patchChildren(main, updatedMain);
  // Moving an element blurs it.
  if (focused !== document.activeElement) (focused.isConnected ? focused : main).focus({ preventScroll: true });
  main.dispatchEvent(new Event("refresh"));
}

async function pollPage() {
  if ($("#refreshing input").checked) await refreshPage({ preserveSelection: true });
  setTimeout(pollPage, REFRESH_MS);
}

setTimeout(pollPage, REFRESH_MS);
$("#refreshing").hidden = false;
