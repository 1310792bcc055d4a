// Names a time chart's changes and faults in a strip above it. Marks that would touch become one, with a count.
// Only the browser knows how wide the chart is. dashboard/cluster/event_marks.py lists the events in `layout.meta`.
window.chartMarks = (() => {
  const MARK_PX = 22; // A mark is at least this wide, with the space after it.
  const SPACE_PX = 2;
  const MIN_NAMED_PX = 48;
  const SCREEN_EDGE_PX = 8;
  const eventsByMark = new WeakMap();
  const details = Object.assign(document.createElement("ul"), { id: "mark-details", role: "tooltip" });
  let describedMark = null;

  // Returns the events in view, in groups whose marks are at least MARK_PX apart and end within the axis.
  function groupsOn(axis, events) {
    const groups = [];
    for (const event of events) {
      const start = axis.l2p(event.at * 1000);
      const end = axis.l2p((event.until ?? event.at) * 1000);
      if (end < 0 || start > axis._length) continue;
      const left = Math.round(Math.min(Math.max(start, 0), axis._length - MARK_PX + SPACE_PX));
      const last = groups.at(-1);
      if (last && left < last.left + MARK_PX) last.events.push(event);
      else groups.push({ left, events: [event] });
    }
    return groups;
  }

  function textOf(events, hasRoomForName) {
    if (events.length > 1) return hasRoomForName ? `${events.length} events` : String(events.length);
    return hasRoomForName ? events[0].label : "▾";
  }

  function fill(mark, group, roomPx, isNamed) {
    const text = textOf(group.events, isNamed && roomPx >= MIN_NAMED_PX);
    if (mark.textContent !== text) mark.textContent = text;
    mark.className = group.events.some((event) => event.isFault) ? "panel-tool fault" : "panel-tool";
    mark.ariaLabel = group.events.map((event) => event.label).join("; ");
    mark.tabIndex = isNamed ? 0 : -1; // Every chart has the same marks, so the keyboard stops only at one's.
    mark.style.left = `${group.left}px`;
    mark.style.maxWidth = `${roomPx}px`;
    eventsByMark.set(mark, group.events);
  }

  // The buttons are kept from one drawing to the next, so that the focus and the pointer stay on them.
  function draw(box, plot) {
    const { xaxis } = plot._fullLayout;
    const { events = [], namesEvents = false } = plot.layout.meta ?? {};
    const isNamed = namesEvents || box.closest("[data-enlarged]") !== null;
    const groups = groupsOn(xaxis, events);
    const strip = box.querySelector(".marks");
    while (strip.children.length > groups.length) strip.lastChild.remove();
    while (strip.children.length < groups.length) strip.append(document.createElement("button"));
    groups.forEach((group, index) => {
      const right = index + 1 < groups.length ? groups[index + 1].left - SPACE_PX : xaxis._length;
      fill(strip.children[index], group, Math.floor(right - group.left), isNamed);
    });
    if (describedMark?.isConnected === false) describe(null);
  }

  function lineFor(event) {
    const line = Object.assign(document.createElement("li"), { textContent: event.label });
    line.append(Object.assign(document.createElement("small"), { textContent: event.period }));
    return line;
  }

  // Lists a mark's events beneath it, or removes the list if there is no mark.
  function describe(mark) {
    describedMark = mark;
    if (!mark) return details.remove();
    details.replaceChildren(...eventsByMark.get(mark).map(lineFor));
    document.body.append(details);
    const place = mark.getBoundingClientRect();
    const maxLeft = document.documentElement.clientWidth - details.offsetWidth - SCREEN_EDGE_PX;
    details.style.left = `${Math.min(place.left, maxLeft) + scrollX}px`;
    details.style.top = `${place.bottom + scrollY}px`;
  }

  function onAttention(event) {
    if (details.contains(event.target)) return; // A long list can be scrolled.
    const mark = event.target.closest(".marks button");
    if (mark !== describedMark) describe(mark);
  }

  for (const name of ["pointerover", "focusin", "click"]) document.addEventListener(name, onAttention);
  window.addEventListener("popstate", () => describe(null));
  return { draw };
})();
