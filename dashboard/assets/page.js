// What every page needs: the theme, dismissing notices, and the tab's title.
(() => {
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
    if (button?.dataset.scrollTo) document.getElementById(button.dataset.scrollTo).scrollIntoView();
    if (button?.id === "theme") toggleTheme();
    if (event.target.closest("#notice, a")) dash_clientside.set_props("notice", { children: null });
  }

  function updateTitle() {
    const heading = document.querySelector("h1")?.textContent;
    document.title = heading ? `${heading} · Twinpath` : "Twinpath";
  }

  rootStyle.colorScheme = localStorage.theme ?? "";
  // Listening in the capture phase clears the last notice before Dash follows a link.
  document.addEventListener("click", onClick, { capture: true });
  setInterval(updateTitle, TITLE_CHECK_MS);
})();
