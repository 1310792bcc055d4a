// Keeps a cluster's overview up to date from its socket, and warns on any page when the server is out of reach.
// dashboard/cluster/push.py makes the messages.
(() => {
  const PAGE_CHECK_MS = 200;
  const SESSION_CHECK_MS = 4000;
  const RECONNECT_MS = 2000;
  const SILENCE_MS = 10000;
  const REDRAW_EVERY_MS = 30000;
  const MAX_GAP_S = 5; // After a longer gap between messages, the missing points are fetched from history.

  const LOST = "Connection lost, so these figures are out of date. Reconnecting…";
  const SILENT = `There has been no update for over ${SILENCE_MS / 1000} s, so these figures are out of date. Reload the page to see why.`;

  function showWarning(text) {
    document.getElementById("connection").textContent = text;
  }

  // This is the form that the server writes, in which a later time is also later as text.
  function plotlyTime(unixTime) {
    return new Date(unixTime * 1000).toISOString().replace("T", " ").slice(0, "2026-01-31 23:15:00".length);
  }

  // Drawing a chart while the user drags across it would cancel the zoom.
  function isZooming() {
    return [...document.querySelectorAll(".js-plotly-plot")].some((plot) => plot._dragging);
  }

  // Adds one value to each line of a chart. Returns false if the chart lacks earlier points and must be redrawn.
  // This calls Plotly itself, since a trip through Dash's store for each chart would cost more than the drawing.
  function appendPoint(chartId, values, at, windowS) {
    const plot = document.querySelector(`#${chartId} .js-plotly-plot`);
    if (!plot?.data) return true; // Plotly has not drawn it yet.
    if (plot.data.length === 0) return values.every((value) => value === null);

    const lastTime = plot.data[0].x.at(-1);
    if (lastTime >= plotlyTime(at)) return true; // A redraw has brought this second already.
    // A gap may be an outage, or the page may have been slow to load. It stays open until history says which.
    const hasGap = lastTime < plotlyTime(at - MAX_GAP_S);
    const gapTimes = hasGap ? [plotlyTime(at - 1)] : [];
    const gapValues = gapTimes.map(() => null);
    const maxPoints = windowS + 1;
    const lines = plot.data.map((line, index) => ({
      ...line,
      x: [...line.x, ...gapTimes, plotlyTime(at)].slice(-maxPoints),
      y: [...line.y, ...gapValues, values[index]].slice(-maxPoints),
    }));
    const xaxis = { ...plot.layout.xaxis, range: [plotlyTime(at - windowS), plotlyTime(at)] };
    Plotly.react(plot, lines, { ...plot.layout, xaxis });
    return !hasGap || values.every((value) => value === null);
  }

  // A feed follows one cluster for as long as `marker`, the page's #live element, is in the document.
  class LiveFeed {
    constructor(marker) {
      this.marker = marker;
      this.pushedWindowS = Number(marker.dataset.pushedWindowS ?? 0); // A long window takes no pushed points.
      this.appliedProps = {};
      this.lastAt = null;
      this.lastRedrawKey = null;
      this.missedMessages = false;
      this.redrawnAtMs = Date.now();
      this.silenceTimer = null;
      this.connect();
    }

    connect() {
      if (!this.marker.isConnected) return;
      const origin = location.origin.replace(/^http/, "ws");
      this.socket = new WebSocket(`${origin}/ws/clusters/${this.marker.dataset.cluster}`);
      this.socket.onmessage = (event) => this.onMessage(event);
      this.socket.onclose = () => this.onClose();
    }

    close() {
      this.socket?.close();
    }

    onClose() {
      clearTimeout(this.silenceTimer);
      if (!this.marker.isConnected) return;
      showWarning(LOST);
      this.missedMessages = true;
      // The jitter keeps every open tab from reconnecting at the same moment.
      setTimeout(() => this.connect(), RECONNECT_MS * (0.5 + Math.random()));
    }

    onMessage(event) {
      if (!this.marker.isConnected) return;
      showWarning("");
      clearTimeout(this.silenceTimer);
      this.silenceTimer = setTimeout(showWarning, SILENCE_MS, SILENT);
      if (document.hidden) return;

      const message = JSON.parse(event.data);
      this.applyProps(message.props);
      this.updateCharts(message);
    }

    applyProps(propsById) {
      for (const [id, props] of Object.entries(propsById)) {
        const json = JSON.stringify(props);
        // set_props throws for an id that is not on the page, and a viewer's page has no controls.
        if (json === this.appliedProps[id] || !document.getElementById(id)) continue;
        dash_clientside.set_props(id, props);
        this.appliedProps[id] = json;
      }
    }

    updateCharts(message) {
      if (isZooming()) return; // The next message after the drag catches up.
      const upToDate = !this.hasFallenBehind(message) && this.appendPoints(message);
      if (!upToDate || Date.now() > this.redrawnAtMs + REDRAW_EVERY_MS) {
        this.redrawnAtMs = Date.now();
        dash_clientside.set_props("redraw", { data: this.redrawnAtMs });
      }
      this.missedMessages = false;
      this.lastRedrawKey = message.redrawKey;
      this.lastAt = message.at;
    }

    // Returns true if one more point would not bring the charts up to date.
    hasFallenBehind(message) {
      if (this.missedMessages) return true;
      if (message.panels !== document.getElementById("drawn-panels")?.value) return true;
      if (this.lastAt === null) return false;
      return message.redrawKey !== this.lastRedrawKey || message.at > this.lastAt + MAX_GAP_S;
    }

    // Returns false if any chart must be redrawn.
    appendPoints(message) {
      const isNewSecond = this.lastAt === null || message.at > this.lastAt;
      if (!this.pushedWindowS || !isNewSecond) return true;
      const appended = Object.entries(message.chartValues).map(([chartId, values]) =>
        appendPoint(chartId, values, message.at, this.pushedWindowS),
      );
      return appended.every(Boolean);
    }
  }

  let feed = null;

  // Dash swaps pages without loading the document again, and has no event that says so.
  function followCurrentPage() {
    const marker = document.getElementById("live");
    if (feed && feed.marker !== marker) {
      feed.close();
      feed = null;
      showWarning("");
    }
    if (marker && !feed) feed = new LiveFeed(marker);
  }

  // A page without a socket would not otherwise learn that the server, or its session, has gone.
  async function checkSession() {
    if (document.hidden) return;
    const response = await fetch("/session").catch(() => null);
    if (response?.status === 401) {
      location.reload();
    } else if (!feed) {
      showWarning(response?.ok ? "" : LOST);
    }
  }

  setInterval(followCurrentPage, PAGE_CHECK_MS);
  setInterval(checkSession, SESSION_CHECK_MS);
})();
