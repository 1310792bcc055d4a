// Offers a scenario's dotted keys while one is typed into a box with the class "keys".
// dashboard/starting_point/preview.py lists them.
(() => {
  const MAX_SUGGESTIONS = 60;
  const list = Object.assign(document.createElement("div"), { id: "suggestions", role: "listbox" });
  list.onmousedown = (event) => event.preventDefault(); // The box keeps the focus, even on the scroll bar.
  let entries = [];
  let suggestions = [];
  let activeIndex = 0;
  let box = null;

  // Returns the part of the caret's line that is before the caret, and where it starts.
  function lineBeforeCaret() {
    const before = box.value.slice(0, box.selectionStart);
    const start = before.lastIndexOf("\n") + 1;
    return { start, text: before.slice(start) };
  }

  // Keys that start with the text come first, then those that contain its words, then those described by them.
  function matching(text) {
    const typed = text.trim().toLowerCase();
    if (!typed || typed.includes("=")) return [];
    const hasAllWords = (haystack) => typed.split(/[\s.]+/).every((word) => haystack.includes(word));
    const found = new Set([
      ...entries.filter((entry) => entry.key.startsWith(typed)),
      ...entries.filter((entry) => hasAllWords(entry.key)),
      ...entries.filter((entry) => hasAllWords(`${entry.key} ${entry.value} ${entry.description.toLowerCase()}`)),
    ]);
    return [...found].slice(0, MAX_SUGGESTIONS);
  }

  function optionFor(entry, index) {
    const option = Object.assign(document.createElement("div"), { id: `suggestion-${index}`, role: "option" });
    option.ariaSelected = String(index === activeIndex);
    option.append(
      Object.assign(document.createElement("code"), { textContent: `${entry.key}=${entry.value}` }),
      Object.assign(document.createElement("small"), { textContent: entry.description }),
    );
    option.onmousedown = () => accept(entry);
    return option;
  }

  function draw() {
    if (suggestions.length === 0) {
      list.remove();
      box?.removeAttribute("aria-activedescendant");
      return;
    }
    list.replaceChildren(...suggestions.map(optionFor));
    const place = box.getBoundingClientRect();
    list.style.left = `${place.left + scrollX}px`;
    list.style.top = `${place.bottom + scrollY}px`;
    list.style.width = `${place.width}px`;
    document.body.append(list);
    box.setAttribute("aria-activedescendant", `suggestion-${activeIndex}`);
    const active = list.children[activeIndex];
    list.scrollTop = active.offsetTop + active.offsetHeight - list.clientHeight;
  }

  function close() {
    suggestions = [];
    draw();
  }

  // Writes the key with its present value, and selects that value so that typing replaces it.
  function accept(entry) {
    const { start } = lineBeforeCaret();
    const restOfKey = box.value.slice(box.selectionStart).match(/^[^=\n]*/)[0];
    const keyEnd = box.selectionStart + restOfKey.length;
    const hasValue = box.value[keyEnd] === "=";
    box.setSelectionRange(start, keyEnd);
    // Unlike setting the value, this command tells React of the change, and can be undone.
    document.execCommand("insertText", false, hasValue ? entry.key : `${entry.key}=${entry.value}`);
    if (!hasValue) box.setSelectionRange(start + entry.key.length + 1, box.selectionEnd);
    close();
  }

  function onInput(event) {
    if (!event.target.matches("textarea.keys")) return;
    box = event.target;
    suggestions = matching(lineBeforeCaret().text);
    activeIndex = 0;
    draw();
  }

  function onKeyDown(event) {
    if (event.target !== box || suggestions.length === 0) return;
    if (event.key === "ArrowDown" || event.key === "ArrowUp") {
      const step = event.key === "ArrowDown" ? 1 : -1;
      activeIndex = (activeIndex + step + suggestions.length) % suggestions.length;
      draw();
    } else if (event.key === "Enter" || event.key === "Tab") {
      accept(suggestions[activeIndex]);
    } else if (event.key === "Escape") {
      close();
    } else {
      return;
    }
    event.preventDefault();
  }

  // Dash calls this with the keys of the form's starting point.
  function setKeys(listed) {
    entries = listed ?? [];
  }

  document.addEventListener("input", onInput);
  document.addEventListener("keydown", onKeyDown);
  document.addEventListener("focusout", close);
  window.addEventListener("popstate", close);
  window.dash_clientside = { ...window.dash_clientside, completion: { setKeys } };
})();
