// The page's text. It is built from nodes, never from markup, so that names stay text.
"use strict";
/* global plan, opcodeColours, formatTime, formatBytes, titleOf */
/* exported fillHeader, fillDetails */

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function fillHeader() {
  const { overview } = plan;
  const source = plan.traced ? "Traced run" : `Predicted from ${plan.costs}`;
  const texts = { source, settings: plan.settings };
  if (plan.instructions.length) {
    Object.assign(texts, { cause: `Limited by ${plan.cause}.`, advice: plan.advice });
  }
  for (const [id, text] of Object.entries(texts)) document.getElementById(id).textContent = text;

  const times = (ratio) => `${ratio.toFixed(2)}×`;
  const { runs, measured_us, predicted_us, serial_us, predicted_speedup, best_speedup } = overview;
  const overlap = (plan.work / (plan.span || 1)).toFixed(1);
  const figures = [
    runs && ["Measured", formatTime(measured_us), `median of ${runs}, untraced`],
    plan.traced && ["Traced", formatTime(plan.span), `${overlap} at once on average`],
    ["Predicted", formatTime(predicted_us), `${formatTime(serial_us)} on one stream`],
    ["Predicted speed-up", times(predicted_speedup), `${times(best_speedup)} at best`],
    ["Critical path", formatTime(plan.criticalTime), `of ${formatTime(plan.work)} of work`],
    ["Streams", `${plan.streams}`, `${plan.logicalStreams} logical, ${plan.events} events`],
    ["Arena", formatBytes(plan.arena), `${formatBytes(overview.serial_arena_bytes)} if serial`],
  ];
  for (const [label, value, note] of figures.filter(Boolean)) {
    const figure = element("dd", {}, element("b", {}, value), element("small", {}, note));
    document.getElementById("figures").append(element("div", {}, element("dt", {}, label), figure));
  }

  const legend = document.getElementById("legend");
  for (const [opcode, colour] of opcodeColours) {
    const swatch = element("i");
    swatch.style.background = colour;
    legend.append(element("li", {}, swatch, opcode));
  }
  legend.append(element("li", {}, element("i", { className: "critical" }), "critical path"));
}

/** A heading and a list, with a button for the rest if the list is long. */
function section(title, items, makeRow) {
  if (!items.length) return [];
  const list = element("ul");
  const showFrom = (first) => {
    const end = Math.min(first + 100, items.length);
    for (const item of items.slice(first, end)) list.append(element("li", {}, ...makeRow(item)));
    if (end === items.length) return;
    const more = element("li", {}, element("button", {}, `${items.length - end} more…`));
    more.onclick = () => {
      more.remove();
      showFrom(end);
    };
    list.append(more);
  };
  showFrom(0);
  return [element("h3", {}, title), list];
}

function terms(pairs) {
  const nodes = pairs.flatMap(([term, text]) => [element("dt", {}, term), element("dd", {}, text)]);
  return element("dl", {}, ...nodes);
}

function timeNote(text) {
  return element("span", { className: "time" }, text);
}

function describeInstruction(instruction, link) {
  const { name, opcode, id, start, end, waits, waiters } = instruction;
  const free = waits.length ? waits[0].from.end : 0;
  const tensorRow = (tensor) => [plan.tensors[tensor]];
  return [
    element("h2", {}, name || opcode),
    terms([
      ["Instruction", `#${id} ${opcode}`],
      ["Kernel", instruction.kernel],
      ["Takes", formatTime(instruction.duration)],
      ["Planned cost", formatTime(instruction.cost)],
      ["Runs", `from ${formatTime(start)} to ${formatTime(end)}`],
      ["Starts", `${formatTime(Math.max(start - free, 0))} after it could`],
      ["Fills", `${Math.round(100 * instruction.share)}% of the device`],
      ["Stream", `physical ${instruction.stream}, logical ${instruction.logical}`],
      ["Critical path", instruction.critical ? "on it" : "off it"],
    ]),
    ...section("Waits for", waits, (wait) => [
      timeNote(`until ${formatTime(wait.from.end)}`),
      link(wait.from),
      element("small", {}, wait.means),
      wait.reason,
    ]),
    ...section("Awaited by", waiters.filter((wait) => wait.needed), (wait) => [link(wait.to)]),
    ...section("Traced kernels", instruction.kernels, (kernel) => [
      timeNote(formatTime(kernel.end - kernel.start)),
      kernel.name,
    ]),
    ...section("Reads", instruction.reads, tensorRow),
    ...section("Writes", instruction.writes, tensorRow),
  ];
}

/** The selected instruction; or else what a search found; or else the critical path. */
function fillDetails(selected, found, reveal) {
  const link = (to) => element("button", { onclick: () => reveal(to) }, titleOf(to));
  // As in the critical path's total: a predicted bar is stretched by its neighbours.
  const row = (item) => [timeNote(formatTime(plan.traced ? item.duration : item.cost)), link(item)];
  let nodes;
  if (selected) {
    nodes = describeInstruction(selected, link);
  } else if (found) {
    nodes = [element("h2", {}, `${found.length} found`), ...section("By time", found, row)];
  } else {
    nodes = [
      element("h2", {}, `${plan.instructions.length} instructions`),
      terms([
        ["Click", "to see what one waited for"],
        ["Scroll, + −", "to zoom; 0 fits the run"],
        ["Drag", "to move"],
        ["/", "to search; Enter steps"],
        ["← →", "to step along a stream"],
      ]),
      ...section("Critical path", plan.criticalPath, row),
    ];
  }
  const details = document.getElementById("details");
  details.replaceChildren(...nodes);
  details.scrollTop = 0;
}
