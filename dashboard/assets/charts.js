// What a user can do with a chart: pick lines in its legend, enlarge its panel, and follow one crosshair on all.
// Only a change of lines or of size makes Plotly draw. dashboard/plots.py makes the elements.
(() => {
  const PAGE_CHECK_MS = 200;
  const DRAWN_EVENTS = ["plotly_afterplot", "plotly_react", "plotly_relayout"];
  const OVERLAY = '<div class="overlay" hidden><div class="marks"></div><div class="crosshair" hidden></div></div>';
  const hiddenLinesByPanel = new Map();
  const followedPlots = new WeakSet();
  const boxesToDecorate = new Set();
  let enlargedKey = null;
  let pointer = null; // This is the chart under the pointer and the place in it, or null.

  function plotIn(box) {
    const plot = box.querySelector(".js-plotly-plot");
    return plot?._fullLayout ? plot : null;
  }

  // The key outlives the panel's elements, which are made anew for another time range.
  function keyOf(panel) {
    return `${location.pathname} ${panel.querySelector("h2").textContent}`;
  }

  // Legends

  function hiddenLinesOf(panel) {
    return hiddenLinesByPanel.get(keyOf(panel)) ?? new Set();
  }

  function entriesOf(panel) {
    return [...panel.querySelectorAll(".legend button")];
  }

  // A figure from the server shows every line, so this runs after each drawing, before the browser paints.
  function showChosenLines(panel) {
    const entries = entriesOf(panel);
    if (entries.length === 0) return;
    const hidden = hiddenLinesOf(panel);
    const isShown = entries.map((entry) => !hidden.has(entry.textContent));
    entries.forEach((entry, index) => {
      if (entry.ariaPressed !== String(isShown[index])) entry.ariaPressed = isShown[index];
    });
    for (const plot of panel.querySelectorAll(".js-plotly-plot")) {
      if (plot.data?.some((line, index) => (line.visible !== "legendonly") !== isShown[index])) {
        Plotly.restyle(plot, { visible: isShown.map((shown) => shown || "legendonly") });
      }
    }
  }

  // As in Grafana, a click shows one line alone, or all again. With a modifier key it hides or shows that line.
  function chooseLine(entry, event) {
    const panel = entry.closest("section");
    const name = entry.textContent;
    const otherNames = entriesOf(panel).map((each) => each.textContent).filter((each) => each !== name);
    let hidden = hiddenLinesOf(panel);
    if (event.ctrlKey || event.metaKey || event.shiftKey || otherNames.length === 0) {
      if (!hidden.delete(name)) hidden.add(name);
    } else {
      const isAlone = !hidden.has(name) && otherNames.every((other) => hidden.has(other));
      hidden = new Set(isAlone ? [] : otherNames);
    }
    hiddenLinesByPanel.set(keyOf(panel), hidden);
    showChosenLines(panel);
  }

  // Enlarging

  function setEnlarged(panel, isEnlarged) {
    enlargedKey = isEnlarged ? keyOf(panel) : null;
    panel.toggleAttribute("data-enlarged", isEnlarged);
    panel.querySelector(".enlarge").ariaPressed = isEnlarged;
  }

  function enlargedPanel() {
    return document.querySelector("[data-enlarged]");
  }

  function fitToBox(box) {
    const plot = plotIn(box);
    if (!plot || box.clientWidth === 0) return;
    const { width, height } = plot._fullLayout;
    const fits = Math.abs(width - box.clientWidth) <= 1 && Math.abs(height - box.clientHeight) <= 1;
    if (!fits) Plotly.Plots.resize(plot).catch(() => {}); // It fails if the plot has left the page meanwhile.
  }

  // The crosshair

  function timeUnderPointer() {
    const axis = pointer && plotIn(pointer.box)?._fullLayout.xaxis;
    if (axis?.type !== "date") return null;
    const x = pointer.x - axis._offset;
    return x >= 0 && x <= axis._length ? axis.p2l(x) : null;
  }

  function moveCrosshair() {
    const time = timeUnderPointer();
    for (const crosshair of document.querySelectorAll(".crosshair")) {
      const axis = plotIn(crosshair.closest(".plot"))?._fullLayout.xaxis;
      const x = time !== null && axis?.type === "date" ? axis.l2p(time) : -1;
      crosshair.hidden = x < 0 || x > axis._length;
      if (!crosshair.hidden) crosshair.style.translate = `${x}px`;
    }
  }

  function onPointer(event) {
    const box = event.target.closest?.(".plot.over-time");
    if (!box && !pointer) return;
    pointer = box ? { box, x: event.clientX - box.getBoundingClientRect().left } : null;
    moveCrosshair();
  }

  function onPointerLeave(event) {
    if (event.pointerType === "touch") return; // A finger leaves as soon as it has tapped.
    pointer = null;
    moveCrosshair();
  }

  // Following Plotly

  // The crosshair, the marks and a heat map's hatching lie in this element, which covers the axes' area.
  function placeOverlay(box, layout) {
    const overlay = box.querySelector(".overlay");
    overlay.hidden = layout.xaxis?.type !== "date";
    if (overlay.hidden) return;
    const { _offset: left, _length: width } = layout.xaxis;
    const { _offset: top, _length: height } = layout.yaxis;
    Object.assign(overlay.style, { left: `${left}px`, top: `${top}px`, width: `${width}px`, height: `${height}px` });
  }

  function decorate() {
    for (const box of boxesToDecorate) {
      const plot = plotIn(box);
      if (!plot) continue;
      placeOverlay(box, plot._fullLayout);
      chartMarks.draw(box, plot);
    }
    boxesToDecorate.clear();
    if (pointer) moveCrosshair();
  }

  function onDrawn(box) {
    const panel = box.closest("section");
    if (panel) showChosenLines(panel);
    if (!box.matches(".over-time")) return;
    if (boxesToDecorate.size === 0) requestAnimationFrame(decorate);
    boxesToDecorate.add(box);
  }

  const resizes = new ResizeObserver((entries) => {
    for (const { target: box } of entries) {
      if (box.isConnected) fitToBox(box);
      else resizes.unobserve(box);
    }
  });

  // Neither Dash nor Plotly has an event for a new plot.
  function followNewPlots() {
    if (!enlargedKey?.startsWith(`${location.pathname} `)) enlargedKey = null;
    for (const box of document.querySelectorAll(".plot")) {
      const plot = plotIn(box);
      if (!plot?.on || followedPlots.has(plot)) continue;
      followedPlots.add(plot);
      if (box.matches(".over-time")) box.insertAdjacentHTML("beforeend", OVERLAY);
      for (const name of DRAWN_EVENTS) plot.on(name, () => onDrawn(box));
      resizes.observe(box);
      const panel = box.closest("section");
      if (panel && keyOf(panel) === enlargedKey) setEnlarged(panel, true);
      onDrawn(box);
    }
  }

  function onClick(event) {
    const entry = event.target.closest(".legend button");
    const panel = event.target.closest(".enlarge")?.closest("section");
    if (entry) chooseLine(entry, event);
    if (panel) setEnlarged(panel, panel !== enlargedPanel());
  }

  // This takes the button going down, since a drag that zooms may end outside the panel.
  function shrinkIfOutside(event) {
    const panel = enlargedPanel();
    if (panel && !panel.contains(event.target)) setEnlarged(panel, false);
  }

  function onKeyDown(event) {
    const panel = enlargedPanel();
    if (panel && event.key === "Escape") setEnlarged(panel, false);
  }

  document.addEventListener("click", onClick);
  document.addEventListener("keydown", onKeyDown);
  document.addEventListener("pointerdown", shrinkIfOutside);
  document.addEventListener("focusin", shrinkIfOutside);
  document.addEventListener("pointerdown", onPointer);
  document.addEventListener("pointermove", onPointer);
  document.documentElement.addEventListener("pointerleave", onPointerLeave);
  setInterval(followNewPlots, PAGE_CHECK_MS);
})();
