// The file pickers of dashboard/starting_point/file_picker.py.
// A trace is streamed to the server from here, since Dash would read all of it into the page first.
(() => {
  const TRACE_ROUTE = "/traces";
  const MAX_PICKED_CHARS = 7e6; // A config travels through Dash as base64, which must fit in one request.
  let upload = null; // This is the request of the trace that is on its way.

  function csrfToken() {
    return document.querySelector("[name=csrfmiddlewaretoken]").value;
  }

  function outcomeOf(request) {
    const trace = request.response;
    if (request.status === 201) {
      const requests = trace.requests.toLocaleString("en");
      return { text: `${trace.name}: ${requests} requests`, content: trace };
    }
    if (request.status === 0) return { error: "the connection was lost; try again" };
    return { error: trace?.detail ?? `the server answered ${request.status}; reload the page, and try again` };
  }

  function sendTrace(file) {
    const request = new XMLHttpRequest();
    upload = request;
    const { drafts, set_props } = dash_clientside;
    const draftKey = drafts.currentKey();
    // The user may have gone to another page by the time that there is news.
    const formIsShown = () => drafts.currentKey() === draftKey;

    function finish() {
      const state = outcomeOf(request);
      drafts.update(draftKey, { trace: state });
      if (formIsShown()) set_props("trace", { data: state });
    }

    request.upload.onprogress = ({ loaded, total }) => {
      if (!formIsShown()) return;
      const isSent = loaded === total;
      const percent = Math.floor((100 * loaded) / total);
      set_props("trace-note", { children: isSent ? `Checking ${file.name}…` : `Uploading ${file.name}: ${percent}%` });
      set_props("trace-progress", { value: isSent ? null : String(loaded / total) });
    };
    request.onload = finish;
    request.onerror = finish;
    request.responseType = "json";
    request.open("POST", `${TRACE_ROUTE}?name=${encodeURIComponent(file.name)}`);
    request.setRequestHeader("X-CSRFToken", csrfToken());
    request.setRequestHeader("Content-Type", "application/octet-stream");
    set_props("trace", { data: { uploading: file.name } });
    request.send(file);
  }

  function onTraceChosen(event) {
    if (!event.target.closest?.("#upload")) return;
    event.preventDefault();
    event.stopPropagation();
    const files = [...(event.dataTransfer ?? event.target).files];
    if (event.type === "change") event.target.value = ""; // The same file can then be chosen again.
    if (files.length === 0) return;
    upload?.abort();
    const { maxBytes, tooLarge } = event.target.closest("[data-max-bytes]").dataset;
    const [file] = files;
    if (files.length > 1) refuseTrace("choose one file, not several");
    else if (file.size > Number(maxBytes)) refuseTrace(`${file.name} ${tooLarge}`);
    else sendTrace(file);
  }

  function refuseTrace(error) {
    dash_clientside.set_props("trace", { data: { error } });
  }

  // Dash calls this with a picker's state. It returns the text and the class of the line about the file, and
  // whether that line and the progress bar are hidden.
  function describe(state) {
    if (!state) return ["", "file", true, true];
    if (state.uploading) return [`Uploading ${state.uploading}…`, "file", false, false];
    if (state.error) return [`Refused: ${state.error}`, "file refused", false, true];
    return [state.text, "file chosen", false, true];
  }

  // Dash calls this when a picker's Remove button is pressed.
  function remove() {
    const name = dash_clientside.callback_context.triggered_id.replace(/-remove$/, "");
    if (name === "trace") upload?.abort();
    dash_clientside.set_props(name, { data: null });
  }

  // Dash calls this with the chosen files, as data URLs. Files that are too large are sent as their names
  // alone, so that the server can say so.
  function pickedFiles(dataUrls, names) {
    if (!dataUrls) return dash_clientside.no_update;
    const areTooLarge = dataUrls.join("").length > MAX_PICKED_CHARS;
    return names.map((name, index) => {
      const [, base64 = ""] = dataUrls[index].split(",");
      return areTooLarge ? { name } : { name, base64 };
    });
  }

  // Listening in the capture phase takes the file before Dash sees it.
  document.addEventListener("change", onTraceChosen, { capture: true });
  document.addEventListener("drop", onTraceChosen, { capture: true });
  window.dash_clientside = { ...window.dash_clientside, uploads: { describe, remove, pickedFiles } };
})();
