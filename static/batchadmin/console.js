// Everything here is a convenience: each page and form works without it.
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const isPoll = (element) => element.getAttribute("hx-trigger")?.startsWith("every");
const liveSwitch = document.querySelector("#live input");
let missedPolls = 0;
let restoreView = () => {};

function adorn() {
  for (const element of all("[data-needs-script]")) element.hidden = false;
  const icon = document.querySelector("[data-icon]")?.dataset.icon;
  const link = document.querySelector("link[rel=icon]");
  if (icon && link.getAttribute("href") !== icon) link.href = icon;
  if (liveSwitch) liveSwitch.parentElement.hidden = !all("[hx-trigger]").some(isPoll);
}
adorn();
for (const element of all(".from-end")) element.scrollLeft = element.scrollWidth;
const flow = document.getElementById("flow");
if (flow) flow.scrollLeft = (flow.scrollWidth - flow.clientWidth) / 2;
if (location.hash.startsWith("#attempt-")) document.getElementById(location.hash.slice(1))?.setAttribute("open", "");

// A poll waits while the tab is hidden, updates are switched off, or text is being selected.
document.addEventListener("htmx:beforeRequest", (event) => {
  const isPaused = document.hidden || !liveSwitch.checked || !getSelection().isCollapsed;
  if (isPoll(event.detail.elt) && isPaused) event.preventDefault();
});
document.addEventListener("htmx:afterRequest", (event) => {
  missedPolls = event.detail.successful ? 0 : missedPolls + 1;
  document.getElementById("stale").hidden = missedPolls < 2;
});

// What was opened or scrolled stays so when its region is replaced.
document.addEventListener("htmx:beforeSwap", () => {
  const kept = all("details[id], .scrolls[id]").map(({ id, open, scrollLeft, scrollTop }) => [id, { open, scrollLeft, scrollTop }]);
  restoreView = () => kept.forEach(([id, state]) => Object.assign(document.getElementById(id) ?? {}, state));
});
document.addEventListener("htmx:afterSwap", () => {
  restoreView();
  adorn();
  document.getElementById("updated").textContent = `Updated at ${new Date().toLocaleTimeString()}`;
});

document.addEventListener("click", async ({ target }) => {
  for (const menu of all("details.menu[open]")) if (!menu.contains(target)) menu.open = false;
  const button = target.closest("[data-copy]");
  if (!button) return;
  if (navigator.clipboard) {
    await navigator.clipboard.writeText(button.dataset.copy);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  } else {
    prompt("Browsers copy only over HTTPS. Press Ctrl-C:", button.dataset.copy);
  }
});

document.addEventListener("change", ({ target }) => {
  if ("selectAll" in target.dataset) for (const box of all("[name=selected]")) box.checked = target.checked;
  if ("limit" in target.dataset) {
    const isTooLarge = target.files[0]?.size > Number(target.dataset.limit);
    target.setCustomValidity(isTooLarge ? `An upload has at most ${target.dataset.limit / 2 ** 20} MB.` : "");
    target.reportValidity();
  }
});

// A form goes once, however often it is clicked. The server would refuse the second, and hide the first's answer.
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post" || event.submitter?.matches("[data-download]")) return; // a download leaves the page in use
  if (form.ariaBusy) event.preventDefault();
  form.ariaBusy = "true";
  setTimeout(() => (form.ariaBusy = null), 30_000);
});
addEventListener("pageshow", () => all("form").forEach((form) => (form.ariaBusy = null)));

let lastKey = "";
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") for (const menu of all("details.menu[open]")) menu.open = false;
  if (!liveSwitch || event.target.closest("input, select, textarea") || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "/") {
    event.preventDefault();
    (document.querySelector("[data-search]") ?? document.querySelector(".jump input")).focus();
  } else if (event.key === "?") {
    document.getElementById("shortcuts").togglePopover();
  } else if (lastKey === "g") {
    all("[data-key]").find((link) => link.dataset.key === event.key)?.click();
  }
  lastKey = event.key;
});
