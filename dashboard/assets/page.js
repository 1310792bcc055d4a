// What every page needs: the theme, confirmations, dismissing notices, the tab's title, and uploads.
(() => {
  const MAX_UPLOAD_CHARS = 7e6; // An upload travels as base64, which must fit in one request.
  const TITLE_CHECK_MS = 1000;
  const rootStyle = document.documentElement.style;

  function isDark() {
    if (rootStyle.colorScheme) return rootStyle.colorScheme === "dark";
    return matchMedia("(prefers-color-scheme: dark)").matches;
  }

  function toggleTheme() {
    const theme = isDark() ? "light" : "dark";
    rootStyle.colorScheme = theme;
    localStorage.theme = theme;
  }

  function onClick(event) {
    const button = event.target.closest("button");
    const question = button?.dataset.confirm;
    if (question && !confirm(question)) event.stopPropagation();
    if (button?.id === "theme") toggleTheme();
    if (event.target.closest("#notice, a")) dash_clientside.set_props("notice", { children: null });
  }

  function updateTitle() {
    const heading = document.querySelector("h1")?.textContent;
    document.title = heading ? `${heading} · Twinpath` : "Twinpath";
  }

  // Dash calls this with a chosen file, as a data URL. A file that is too large is sent as its name alone, so
  // that the server can say so.
  function picked(dataUrl, name) {
    if (dataUrl.length > MAX_UPLOAD_CHARS) return { name };
    const [, base64 = ""] = dataUrl.split(",");
    return { name, base64 };
  }

  rootStyle.colorScheme = localStorage.theme ?? "";
  // Listening in the capture phase lets a refused confirmation stop the click before Dash sees it.
  document.addEventListener("click", onClick, { capture: true });
  setInterval(updateTitle, TITLE_CHECK_MS);
  window.dash_clientside = { ...window.dash_clientside, twinpath: { picked } };
})();
