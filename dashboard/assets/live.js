// Keeps a cluster's overview up to date from its socket, and warns on any page when the server is out of reach.
// dashboard/cluster/push.py makes the messages.
(() => {
  const PAGE_CHECK_MS = 200;
  const SESSION_CHECK_MS = 4000;
  const RECONNECT_MS = 2000;
  const SILENCE_MS = 10000;
  const REDRAW_EVERY_MS = 30000;
  const MAX_GAP_S = 5; // After a longer gap between messages, the missing points are fetched from history.
  const KEPT_MESSAGES = 30; // History may arrive after newer points, and replace them. These put them back.
  const MAX_REST_MS = 5000; // A drawing seems to take hours if the tab is hidden or the computer sleeps meanwhile.

  const LOST = "Connection lost, so these figures are out of date. Reconnecting…";
  const SILENT = `There has been no update for over ${SILENCE_MS / 1000} s, so these figures are out of date. Reload the page to see why.`;

  function showWarning(text) {
    document.getElementById("connection").textContent = text;
  }

  function sleep(ms) {
    return new Promise((resume) => setTimeout(resume, ms));
  }

  async function painted() {
    await new Promise(requestAnimationFrame);
    await sleep(0);
  }

  // This is the form that the server writes, in which a later time is also later as text.
  function plotlyTime(unixTime) {
    return new Date(unixTime * 1000).toISOString().replace("T", " ").slice(0, "2026-01-31 23:15:00".length);
  }

  // Drawing a chart while the user drags across it would cancel the zoom.
  function isZooming() {
    return [...document.querySelectorAll(".js-plotly-plot")].some((plot) => plot._dragging);
  }

  function isKnown(values) {
    return values.some((value) => value !== null);
  }

  function withPoint(lines, values, at, windowS) {
    const maxPoints = windowS + 1;
    return lines.map((line, index) => ({
      ...line,
      x: [...line.x, plotlyTime(at)].slice(-maxPoints),
      y: [...line.y, values[index]].slice(-maxPoints),
    }));
  }

  // Adds the points that are newer than a chart's own, in one drawing. Returns false if the chart must be redrawn.
  // This calls Plotly itself, since a trip through Dash's store for each chart would cost more than the drawing.
  function appendToChart(chartId, messages, windowS) {
    const plot = document.querySelector(`#${chartId} .js-plotly-plot`);
    if (!plot?.data) return true; // Plotly has not drawn it yet.
    if (plot.data.length === 0) return !isKnown(messages.at(-1).chartValues[chartId]);

    let lines = plot.data;
    let range = null;
    let isWhole = true;
    for (const { at, chartValues } of messages) {
      const values = chartValues[chartId];
      const lastTime = lines[0].x.at(-1);
      if (lastTime >= plotlyTime(at)) continue; // The chart has this second already.
      // A gap may be an outage, or the page may have been slow to load. It stays open until history says which.
      if (lastTime < plotlyTime(at - MAX_GAP_S)) {
        lines = withPoint(lines, values.map(() => null), at - 1, windowS);
        if (isKnown(values)) isWhole = false;
      }
      lines = withPoint(lines, values, at, windowS);
      range = [plotlyTime(at - windowS), plotlyTime(at)];
    }
    if (range) Plotly.react(plot, lines, { ...plot.layout, xaxis: { ...plot.layout.xaxis, range } });
    return isWhole;
  }

  // A feed follows one cluster for as long as `marker`, the page's #live element, is in the document.
  class LiveFeed {
    constructor(marker) {
      this.marker = marker;
      this.pushedWindowS = Number(marker.dataset.pushedWindowS ?? 0); // A long window takes no pushed points.
      this.waitingMessages = [];
      this.recentMessages = [];
      this.isDrawing = false;
      this.appliedProps = {};
      this.lastMessage = null;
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

      this.waitingMessages.push(JSON.parse(event.data));
      if (!this.isDrawing) this.drawWaitingMessages();
    }

    // A browser that drew each message, and took over a second for it, would fall ever further behind and ignore its user.
    // So it rests for as long as it drew, and then draws everything that came meanwhile at once.
    async drawWaitingMessages() {
      this.isDrawing = true;
      try {
        while (this.marker.isConnected && this.waitingMessages.length > 0) {
          const startedAtMs = performance.now();
          const messages = this.waitingMessages.splice(0);
          this.applyProps(messages.at(-1).props);
          this.updateCharts(messages);
          await painted();
          await sleep(Math.min(performance.now() - startedAtMs, MAX_REST_MS));
        }
      } finally {
        this.isDrawing = false;
      }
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

    updateCharts(messages) {
      if (isZooming()) return; // The next message after the drag catches up.
      const isBehind = this.hasFallenBehind(messages);
      this.recentMessages = isBehind ? [] : [...this.recentMessages.slice(-KEPT_MESSAGES), ...messages];
      const upToDate = !isBehind && this.appendPoints(this.recentMessages);
      if (!upToDate || Date.now() > this.redrawnAtMs + REDRAW_EVERY_MS) {
        this.redrawnAtMs = Date.now();
        dash_clientside.set_props("redraw", { data: this.redrawnAtMs });
      }
      this.missedMessages = false;
      this.lastMessage = messages.at(-1);
    }

    // Returns true if the messages' points would not bring the charts up to date.
    hasFallenBehind(messages) {
      if (this.missedMessages) return true;
      const drawnPanels = document.getElementById("drawn-panels")?.value;
      return messages.some((message, index) => {
        if (message.panels !== drawnPanels) return true;
        const previous = messages[index - 1] ?? this.lastMessage;
        if (!previous) return false;
        return message.redrawKey !== previous.redrawKey || message.at > previous.at + MAX_GAP_S;
      });
    }

    // Returns false if any chart must be redrawn.
    appendPoints(messages) {
      const newest = messages.at(-1);
      const hasNewSecond = !this.lastMessage || newest.at > this.lastMessage.at;
      if (!this.pushedWindowS || !hasNewSecond) return true;
      const chartIds = Object.keys(newest.chartValues);
      const appended = chartIds.map((chartId) => appendToChart(chartId, messages, this.pushedWindowS));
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
