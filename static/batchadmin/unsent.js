// Keeps what was typed into a form while its user logs in again. It stays in this tab, and only until the next page.
// Ticks are not put back, because they agree to what the page showed at the time.
(() => {
  const user = document.body.dataset.user;
  if (!user) return;
  const storageKey = `batchadmin unsent ${user}`;
  const typable = "select, textarea, input:not([type=hidden], [type=password], [type=file], [type=checkbox], [type=radio])";
  const fieldsOf = (forms) => forms.flatMap((form) => [...form.elements].filter((field) => field.matches(typable)));
  const postedForms = () => [...document.querySelectorAll("main form[method=post]")];

  // Forms with one address differ in their hidden fields. Those that begin with ":" only say what the page showed.
  function nameOf(field) {
    const hidden = [...field.form.querySelectorAll("[type=hidden]:not([name=csrfmiddlewaretoken], [name^=':'])")];
    return JSON.stringify([field.form.getAttribute("action") ?? location.pathname, hidden.map((each) => each.value), field.name]);
  }

  function keep(forms, wasSent) {
    const values = Object.fromEntries(fieldsOf(forms).map((field) => [nameOf(field), field.value]));
    sessionStorage.setItem(storageKey, JSON.stringify({ values, wasSent }));
  }

  function putBack(values) {
    for (const field of fieldsOf(postedForms())) {
      const value = values[nameOf(field)];
      if (value === undefined || value === field.value) continue;
      field.value = value;
      for (let fold = field.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
    }
  }

  const kept = JSON.parse(sessionStorage.getItem(storageKey));
  sessionStorage.removeItem(storageKey);
  if (kept && (!kept.wasSent || document.querySelector("[data-unsent]"))) putBack(kept.values);

  document.addEventListener("submit", ({ target }) => keep([target], true));
  // A poll can find the login expired, and lead away from a form that is half filled in.
  document.addEventListener("htmx:beforeOnLoad", ({ detail }) => {
    if (detail.xhr.getResponseHeader("HX-Redirect")) keep(postedForms(), false);
  });
})();
