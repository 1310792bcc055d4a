// How buttons are pressed: by Enter in a form, after a confirmation, and once however often they are clicked.
// dashboard/actions.py makes the buttons.
(() => {
  const MAX_WAIT_FOR_REQUEST_MS = 5000;
  const BUTTONS = 'button:not([class*="dash-"], [role="switch"], .panel-tool)';
  const awaitingRequest = new Map(); // Each pressed button has the timer that frees it if Dash sends nothing.

  function isBusy(button) {
    return button.ariaDisabled === "true";
  }

  function free(button) {
    awaitingRequest.delete(button);
    button.ariaDisabled = null;
  }

  // A button that is `disabled` would lose the keyboard's focus.
  function holdUntilAnswered(button) {
    button.ariaDisabled = "true";
    awaitingRequest.set(button, setTimeout(free, MAX_WAIT_FOR_REQUEST_MS, button));
  }

  function onClick(event) {
    const button = event.target.closest("button");
    if (!button) return;
    const isAction = button.id.includes('"action"');
    const isRepeat = isAction && (isBusy(button) || event.detail > 1);
    const question = button.dataset.confirm;
    if (isRepeat || (question && !confirm(question))) {
      event.stopPropagation();
    } else if (isAction) {
      holdUntilAnswered(button);
    }
  }

  function pressedButtonsIn(requestBody) {
    if (awaitingRequest.size === 0 || !requestBody?.includes?.('"changedPropIds"')) return [];
    const { changedPropIds } = JSON.parse(requestBody);
    return [...awaitingRequest.keys()].filter((button) => changedPropIds.includes(`${button.id}.n_clicks`));
  }

  // Dash has no event for the end of a callback that also comes when the request fails, so this watches `fetch`.
  function freeingButtons(send) {
    return (resource, options) => {
      const reply = send(resource, options);
      for (const button of pressedButtonsIn(options?.body)) {
        clearTimeout(awaitingRequest.get(button));
        awaitingRequest.delete(button);
        const release = () => free(button);
        reply.then(release, release);
      }
      return reply;
    };
  }

  function buttonsIn(element) {
    return [...element.querySelectorAll(BUTTONS)].filter((button) => button.checkVisibility());
  }

  // Returns the nearest primary button, or the only button in the field's row, or null if the choice is unclear.
  // The search leaves a card only for the columns that hold it, since a large form has several cards.
  function submitButtonOf(field) {
    const card = field.closest("section");
    const limit = field.closest(".popover, tr") ?? card?.closest(".form, .grid") ?? card ?? field.closest(".page");
    for (let element = field.parentElement; limit?.contains(element); element = element.parentElement) {
      const buttons = buttonsIn(element);
      const primaries = buttons.filter((button) => button.matches(".primary"));
      if (primaries.length > 0) return primaries.length === 1 ? primaries[0] : null;
      if (buttons.length > 0 && element.matches(".row, .popover")) return buttons.length === 1 ? buttons[0] : null;
      const hasOwnAction = buttons.some((button) => button.id.includes('"action"'));
      if (element === card && hasOwnAction) return null;
    }
    return null;
  }

  // Enter makes a new line in a text area, where Ctrl+Enter or ⌘+Enter submits instead.
  function asksToSubmit(event) {
    if (event.key !== "Enter" || event.repeat || event.isComposing || event.defaultPrevented) return false;
    const field = event.target;
    if (field.form || field.closest(".dash-dropdown-content")) return false; // Those handle Enter themselves.
    if (field.matches("textarea")) return event.ctrlKey || event.metaKey;
    return field.matches('input:not([type="file"])');
  }

  function onKeyDown(event) {
    if (!asksToSubmit(event)) return;
    const button = submitButtonOf(event.target);
    // A button that asks a question destroys something, and a second Enter would answer the question.
    if (button && !button.dataset.confirm) setTimeout(() => button.click()); // Dash first stores the last letter.
  }

  window.fetch = freeingButtons(window.fetch.bind(window));
  // Listening in the capture phase stops a refused click before Dash sees it.
  document.addEventListener("click", onClick, { capture: true });
  window.addEventListener("keydown", onKeyDown);
})();
