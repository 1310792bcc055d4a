// Keeps the top bar's count of firing alerts up to date. dashboard/top_bar.py draws the bar.
(() => {
  const CHECK_MS = 3000;

  async function updateCount() {
    if (document.hidden || !document.getElementById("alerts-link")) return;
    const response = await fetch("/alerts-label").catch(() => null);
    if (response?.status !== 200) return; // live.js deals with a lost server, and with an ended session.
    const label = await response.text();
    if (label !== document.getElementById("alerts-link")?.textContent) {
      dash_clientside.set_props("alerts-link", { children: label });
    }
  }

  setInterval(updateCount, CHECK_MS);
  document.addEventListener("visibilitychange", updateCount);
})();
