// Keeps what is typed into a form, for each entry of the browser's history. dashboard/drafts.py says why.
(() => {
  // Returns the key of this history entry's draft. The entry is given one the first time.
  function currentKey() {
    if (!history.state?.draftKey) {
      const draftKey = `draft ${Date.now()} ${Math.random()}`;
      history.replaceState({ ...history.state, draftKey }, "");
    }
    return history.state.draftKey;
  }

  function read(key) {
    return JSON.parse(sessionStorage.getItem(key) ?? "{}");
  }

  function update(key, values) {
    try {
      sessionStorage.setItem(key, JSON.stringify({ ...read(key), ...values }));
    } catch (error) {
      console.warn("The form's draft was not kept.", error); // The form still works when storage is full.
    }
  }

  // Dash calls this when a control of a form changes.
  function save() {
    const controls = dash_clientside.callback_context.inputs_list;
    update(currentKey(), Object.fromEntries(controls.map((control) => [control.id, control.value ?? null])));
  }

  // Dash calls this when the address changes, and then asks the server for the page.
  function visit(pathname, search, reloadedAt) {
    const key = history.state?.draftKey;
    return { pathname, search: search ?? null, reloaded_at: reloadedAt ?? null, draft: key ? read(key) : {} };
  }

  window.dash_clientside = { ...window.dash_clientside, drafts: { save, visit, currentKey, update } };
})();
