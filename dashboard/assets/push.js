// Keeps a cluster's page up to date from its socket. dashboard/push.py decides what changes.
(() => {
  const SILENCE_MS = 10000;
  const RETRY_MS = 2000;

  // set_props throws for an id that is not on the page, as a viewer's missing controls are.
  const set = (id, props) => document.getElementById(id) && dash_clientside.set_props(id, props);
  const announce = (text) => set("connection", { children: text });

  function connect(cluster, again) {
    const socket = new WebSocket(`${location.origin.replace(/^http/, "ws")}/ws/clusters/${cluster}`);
    let drawnUntil = 0;
    let silence;

    socket.onopen = () => again && dash_clientside.set_props("reconnected", { data: Date.now() });
    socket.onmessage = (event) => {
      const { at, props, points } = JSON.parse(event.data);
      announce("");
      clearTimeout(silence);
      silence = setTimeout(announce, SILENCE_MS, "No update for 10 s: is the tick worker running?");
      Object.entries(props).forEach(([id, changed]) => set(id, changed));
      if (at > drawnUntil) {
        drawnUntil = at;
        Object.entries(points).forEach(([id, extendData]) => set(id, { extendData }));
      }
    };
    socket.onclose = () => {
      clearTimeout(silence);
      announce("Connection lost, so these figures are old. Reconnecting…");
      setTimeout(connect, RETRY_MS * (0.5 + Math.random()), cluster, true);
    };
  }

  new MutationObserver((_, observer) => {
    const cluster = document.getElementById("cluster");
    if (cluster) {
      observer.disconnect();
      connect(cluster.value, false);
    }
  }).observe(document.documentElement, { childList: true, subtree: true });
})();
