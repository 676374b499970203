// Keeps an open page current, and says so when it cannot. The server draws everything; this swaps in what changed.
"use strict";
let shownAt = Date.now(), took = performance.now(), timer, request;

// Changes `old` in place, so that focus, typing, selection and scrolling survive.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.matches("input:focus, .reader")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open") continue;
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    else if (old.getAttribute(name) !== fresh.getAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
  }
  const kind = node => `${node.nodeName} ${node.id || node.dataset?.key || ""}`;
  const spare = [...old.childNodes];
  const wanted = [...fresh.childNodes].map(node => {
    const at = spare.findIndex(other => kind(other) === kind(node));
    if (at < 0) return node;
    morph(spare[at], node);
    return spare.splice(at, 1)[0];
  });
  spare.forEach(node => node.remove());
  wanted.forEach((node, at) => {
    // An element that is moved loses its scrolling, so move the blanks that lie in its way instead.
    const here = () => old.childNodes[at] ?? null;
    while (node.parentNode === old && here() !== node && here().nodeType === Node.TEXT_NODE) old.append(here());
    if (here() !== node) old.insertBefore(node, here());
  });
}

function show(fresh) {
  const focused = document.activeElement;
  morph(document.getElementById("page"), fresh.getElementById("page"));
  if (focused !== document.activeElement) focused.focus({preventScroll: true});
  document.title = fresh.title;
  shownAt = Date.now();
  document.dispatchEvent(new Event("shown"));
}

// Takes back every claim that all is well. The next `show` restores them.
function markUnknown(reason) {
  const warning = document.getElementById("lost"), {age} = warning.dataset;
  const seconds = Number(age) + (Date.now() - shownAt) / 1000;
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "m"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  const figures = age ? `These figures are ${Math.floor(seconds / size)}${unit} old. ` : "";
  warning.textContent = `${reason}. ${figures}This page keeps trying.`;
  warning.hidden = false;
  document.title = `${reason} · model-monitor`;
  for (const claim of document.querySelectorAll("[data-in-doubt]")) {
    claim.textContent = claim.dataset.inDoubt;
    claim.classList.remove("ok", "up");
  }
}

async function refresh() {
  clearTimeout(timer);
  request?.abort();
  const own = request = new AbortController(), began = Date.now();
  const silence = "The daemon does not answer";
  const slow = setInterval(() => {
    const waited = Date.now() - began;
    if (waited > 5000 + Math.min(3 * took, 15000)) markUnknown(silence);
    if (waited > 60000) own.abort();
  }, 1000);
  try {
    const response = await fetch(location.href, {signal: own.signal});
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!fresh.getElementById("lost")) markUnknown(`The daemon gives no page (HTTP ${response.status})`);
    else if (response.status === 503 && document.getElementById("lost").dataset.age) markUnknown("The daemon is starting");
    else {
      // An answer that was held up by a hang says nothing of what the page costs.
      took = document.getElementById("lost").hidden ? Date.now() - began : took;
      show(fresh);
    }
  } catch {
    if (own === request) markUnknown(silence);
  }
  clearInterval(slow);
  if (own === request) scheduleRefresh();
}

// A page that is costly to draw asks less often.
function scheduleRefresh() {
  timer = setTimeout(refresh, Math.min(Math.max(3 * took, 3000), 30000));
}

scheduleRefresh();
document.addEventListener("visibilitychange", () => document.hidden || refresh());
document.addEventListener("input", ({target}) => {
  if (target.type !== "search") return;
  clearTimeout(timer);
  timer = setTimeout(() => {
    history.replaceState(null, "", `?${new URLSearchParams(new FormData(target.form))}${location.hash}`);
    refresh();
  }, 200);
});
