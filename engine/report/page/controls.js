// Joins the pointer and the keys to the view.
"use strict";
/* global plan, view, search, formatTime, formatBytes, titleOf */
/* global Surface, Tracks, Memory, drawAxis, fillHeader, fillDetails */

const byId = (id) => document.getElementById(id);
const axis = new Surface("axis");
const tracks = new Tracks();
const memory = new Memory();
let found = null;
let isDrawPending = false;

function draw() {
  isDrawPending = false;
  tracks.draw();
  drawAxis(axis);
  memory.draw();
  const hidden = view.showEvents && tracks.hiddenEvents;
  const note = hidden ? `Zoom in to see ${hidden} events · ` : "";
  byId("range").value = `${note}${formatTime(view.end - view.start)} in view`;
}

function redraw() {
  if (!isDrawPending) requestAnimationFrame(draw);
  isDrawPending = true;
}

function layOut() {
  const fixed = [...document.querySelectorAll("header, #toolbar, #axis, footer")];
  const free = fixed.reduce((height, node) => height - node.offsetHeight, innerHeight);
  tracks.layOut(free - Math.max(92, free * 0.2));
  draw();
}

function select(instruction) {
  view.selected = instruction;
  const place = found ? found.indexOf(instruction) + 1 : 0;
  byId("matches").value = found ? `${place ? `${place} of ` : ""}${found.length} found` : "";
  fillDetails(instruction, found, reveal);
  redraw();
}

/** Selects it, and moves only as far as it takes to see it well. */
function reveal(instruction) {
  const { start, end, duration, stream } = instruction;
  let length = view.end - view.start;
  const isTooSmall = duration > 0 && duration < length / 150;
  if (isTooSmall) length = duration * 25;
  if (duration > length) length = duration * 1.5;
  if (isTooSmall || start < view.start || end > view.end) {
    view.show((start + end - length) / 2, length);
  }

  const scroller = byId("scroller");
  const { top, height } = tracks.streams[stream];
  const least = top + height - scroller.clientHeight;
  scroller.scrollTop = Math.min(top, Math.max(scroller.scrollTop, least));
  select(instruction);
}

function step(items, by) {
  const at = items.indexOf(view.selected);
  const next = at < 0 && by < 0 ? items.length - 1 : (at + by + items.length) % items.length;
  if (items.length) reveal(items[next]);
}

function zoom(factor) {
  const focus = view.selected && view.holds(view.selected) ? view.selected : view;
  view.zoom(factor, (Math.max(focus.start, view.start) + Math.min(focus.end, view.end)) / 2);
  redraw();
}

function fit() {
  view.fit();
  redraw();
}

function pan(pixels) {
  view.show(view.start + pixels / tracks.scale, view.end - view.start);
  redraw();
}

function hintAt(surface, x, y) {
  if (surface === memory && x >= memory.left) {
    const block = memory.blockAt(x, y);
    const sum = `${formatBytes(memory.bytesInUseAt(memory.timeAt(x)))} in use`;
    if (!block) return sum;
    const owner = plan.tensors[block.tensor] || `scratch of #${block.scratchOf}`;
    return `${owner}\n${formatBytes(block.bytes)} at offset ${block.offset}\n${sum}`;
  }
  const item = surface === tracks && tracks.itemAt(x, y);
  if (!item) return "";
  const launched = item.of ? titleOf(item.of) : "the graph";
  const title = item.thread === undefined ? titleOf(item) : `Launch of ${launched}`;
  return `${title}\n${formatTime(item.end - item.start)}`;
}

function showHint(text, { clientX, clientY }) {
  const tooltip = byId("tooltip");
  tooltip.hidden = !text;
  tooltip.textContent = text;
  tooltip.style.left = `${Math.min(clientX + 14, innerWidth - tooltip.offsetWidth - 8)}px`;
  tooltip.style.top = `${Math.min(clientY + 16, innerHeight - tooltip.offsetHeight - 8)}px`;
}

function listenTo(surface) {
  const { canvas } = surface;
  let drag = null;
  canvas.onpointerdown = (event) => {
    if (event.button !== 0) return;
    drag = { x: event.clientX, y: event.clientY, moved: false };
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    const hint = drag ? "" : hintAt(surface, event.offsetX, event.offsetY);
    showHint(hint, event);
    canvas.style.cursor = drag ? "grabbing" : hint && surface === tracks ? "pointer" : "grab";
    if (!drag) return;
    const [dx, dy] = [drag.x - event.clientX, drag.y - event.clientY];
    if (!drag.moved && Math.hypot(dx, dy) < 4) return;
    pan(dx);
    byId("scroller").scrollTop += dy;
    drag = { x: event.clientX, y: event.clientY, moved: true };
  };
  canvas.onpointerup = (event) => {
    if (drag && !drag.moved && surface === tracks) {
      const item = tracks.itemAt(event.offsetX, event.offsetY);
      select(item && item.thread !== undefined ? item.of : item);
    }
    drag = null;
  };
  canvas.onpointercancel = () => (drag = null);
  canvas.onpointerleave = (event) => showHint("", event);
  canvas.addEventListener("wheel", (event) => {
    if (event.offsetX < surface.left) return; // Over the labels, it scrolls the tracks.
    event.preventDefault();
    const pixelsEach = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
    if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
      pan((event.deltaX || event.deltaY) * pixelsEach);
    } else {
      view.zoom(Math.exp(-event.deltaY * pixelsEach * 0.003), surface.timeAt(event.offsetX));
      redraw();
    }
  }, { passive: false });
}

function searchFor(query) {
  found = query.trim() ? search(query) : null;
  view.matches = found && new Set(found);
  select(null);
}

function stepAlongStream(by) {
  if (view.selected) step(tracks.streams[view.selected.stream].items, by);
  else pan(by * 120);
}

const keys = new Map([
  ["+", () => zoom(2)],
  ["=", () => zoom(2)],
  ["-", () => zoom(0.5)],
  ["0", fit],
  ["/", () => byId("search").select()],
  ["ArrowLeft", () => stepAlongStream(-1)],
  ["ArrowRight", () => stepAlongStream(1)],
  ["Escape", () => select(null)],
]);

document.onkeydown = (event) => {
  byId("tooltip").hidden = true;
  if (event.target === byId("search")) {
    if (event.key === "Enter" && found) step(found, event.shiftKey ? -1 : 1);
  } else if (keys.has(event.key) && !event.ctrlKey && !event.metaKey && !event.altKey) {
    event.preventDefault();
    keys.get(event.key)();
  }
};

byId("search").oninput = (event) => searchFor(event.target.value);
byId("zoom-in").onclick = () => zoom(2);
byId("zoom-out").onclick = () => zoom(0.5);
byId("fit").onclick = fit;
for (const [id, setting] of [["show-events", "showEvents"], ["only-critical", "onlyCritical"]]) {
  byId(id).onchange = (event) => {
    view[setting] = event.target.checked;
    redraw();
  };
}
[axis, tracks, memory].forEach(listenTo);
addEventListener("resize", layOut);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);

fillHeader();
view.fit();
select(null);
layOut();
