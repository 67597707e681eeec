// "It was restarted" is old news once the run has ended, and would read as if all were well above a new failure.
document.addEventListener("htmx:afterSwap", () => {
  if (document.getElementById("instance").hasAttribute("hx-get")) return;
  for (const notice of document.querySelectorAll("main .notice.completed")) {
    if (!notice.closest("#instance")) notice.remove();
  }
});
