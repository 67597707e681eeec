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
  showSelection();
  fitTables();
}

// The boxes above the list follow its rows. "All matches" stays on without some of them, and then leaves those out.
function showSelection() {
  const boxes = all("[type=checkbox][name=selected]");
  const ticked = boxes.filter((box) => box.checked).length;
  const isPartial = ticked > 0 && ticked < boxes.length;
  for (const box of all("[data-select-all]")) Object.assign(box, { checked: ticked > 0 && !isPartial, indeterminate: isPartial });
  for (const box of all("[name=matching]")) {
    box.checked &&= ticked > 0;
    box.indeterminate = box.checked && isPartial;
  }
}

// A number that is cut off at the edge would read as a smaller one, so a table that does not fit lists each row's
// cells under their headings. On a wide screen, one that only shows a file's columns scrolls instead.
function fitTables() {
  for (const table of all(".scrolls > table:has(thead)")) {
    const region = table.parentElement;
    const headings = all("thead th", table).map((heading) => heading.textContent);
    for (const row of all("tbody tr", table)) {
      let column = 0;
      for (const cell of row.cells) {
        cell.dataset.label = headings[column];
        column += cell.colSpan;
      }
    }
    const mayStack = table.querySelector(".number") || matchMedia("(max-width: 35em)").matches;
    table.classList.remove("stacked");
    if (mayStack && region.scrollWidth > region.clientWidth) table.classList.add("stacked");
  }
}
adorn();
addEventListener("resize", fitTables);
document.addEventListener("toggle", fitTables, { capture: true });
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

// What was opened, scrolled or focused stays so when its region is replaced.
document.addEventListener("htmx:beforeSwap", () => {
  const kept = all("details[id], .scrolls[id]").map(({ id, open, scrollLeft, scrollTop }) => [id, { open, scrollLeft, scrollTop }]);
  const findFocused = finderOf(document.activeElement);
  restoreView = () => {
    kept.forEach(([id, state]) => Object.assign(document.getElementById(id) ?? {}, state));
    if (document.activeElement === document.body) findFocused()?.focus({ preventScroll: true });
  };
});
document.addEventListener("htmx:afterSwap", () => {
  adorn();
  restoreView();
});

// Gives a function that finds an element's successor in new markup. If that has none, it gives what was around the
// element, and never another row's button, which Enter would then press.
function finderOf(element) {
  const around = [];
  for (let each = element.closest("[id]"); each; each = each.parentElement.closest("[id]")) around.push(each.id);
  const nameOf = (each) => each.getAttribute("href") ?? each.ariaLabel ?? each.textContent.replace(/[\d\s,]/g, "");
  const alike = (id) => all(element.localName, document.getElementById(id)).filter((each) => nameOf(each) === nameOf(element));
  const place = around.length ? alike(around[0]).indexOf(element) : -1;
  return () => {
    const id = around.find((each) => document.getElementById(each));
    if (!id) return null;
    const container = document.getElementById(id);
    const successor = id === around[0] && alike(id)[place];
    if (!successor && container.tabIndex < 0) container.tabIndex = -1;
    return successor || container;
  };
}

// Back must not show the next search above the old list, whether the browser refills the form or has kept the page.
for (const form of all("form[role=search]")) form.autocomplete = "off";
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) for (const form of all("form[role=search]")) form.reset();
  showSelection();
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
  if (target.matches("[data-select-all], [name=matching]")) for (const box of all("[name=selected]")) box.checked = target.checked;
  showSelection();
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
