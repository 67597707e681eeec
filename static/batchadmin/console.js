// Polling pauses in a hidden tab, and the page says so when it fails.
document.addEventListener("htmx:beforeRequest", (event) => {
  if (document.hidden) event.preventDefault();
});
document.addEventListener("htmx:afterRequest", (event) => {
  document.getElementById("stale").hidden = Boolean(event.detail.successful);
});
