// The plan, what follows from it, and what the reader is looking at. Times are in microseconds.
"use strict";
/* exported plan, view, opcodeColours, formatTime, formatBytes, titleOf, search */

const plan = JSON.parse(document.getElementById("data").textContent);

plan.instructions.forEach((instruction, id) => {
  Object.assign(instruction, { id, critical: false, waiters: [], kernels: [] });
  instruction.duration = instruction.end - instruction.start;
});
for (const instruction of plan.instructions) {
  for (const wait of instruction.waits) {
    wait.from = plan.instructions[wait.source];
    wait.to = instruction;
    wait.from.waiters.push(wait);
  }
}
for (const kernel of plan.kernels) plan.instructions[kernel.instruction].kernels.push(kernel);
plan.criticalPath = plan.overview.critical_path.map((id) => plan.instructions[id]);
for (const instruction of plan.criticalPath) instruction.critical = true;
plan.inTimeOrder = plan.instructions.slice().sort((a, b) => a.start - b.start || a.id - b.id);

/** The opcodes that take the most time get a colour each, and the rest share one. */
const opcodeColours = (() => {
  const palette = ["#93bdf7", "#86d7b0", "#c7b0f5", "#f3d479", "#82d5e3", "#f2aed0", "#bedb80"];
  const totals = new Map();
  for (const { opcode, duration } of plan.instructions) {
    totals.set(opcode, (totals.get(opcode) || 0) + duration);
  }
  const ranked = [...totals.keys()].sort((a, b) => totals.get(b) - totals.get(a));
  const colours = new Map(ranked.slice(0, palette.length).map((name, i) => [name, palette[i]]));
  if (ranked.length > palette.length) colours.set("other", "#c3cbd8");
  for (const instruction of plan.instructions) {
    instruction.colour = colours.get(instruction.opcode) || colours.get("other");
  }
  return colours;
})();

const view = {
  start: 0,
  end: 1,
  selected: null,
  matches: null, // A Set while there is a search.
  showEvents: true,
  onlyCritical: false,

  whole: Math.max(plan.span, 0.01),
  earliest: plan.launches.reduce((time, launch) => Math.min(time, launch.start), 0),
  latest: plan.launches.reduce((time, launch) => Math.max(time, launch.end), plan.span),

  /** Shows `length` from `start`, as nearly as the ends of the run allow. */
  show(start, length) {
    const first = this.earliest - this.whole * 0.005;
    const last = Math.max(this.latest, this.whole) + this.whole * 0.005;
    const shown = Math.min(length, last - first);
    this.start = Math.max(first, Math.min(start, last - shown));
    this.end = this.start + shown;
  },

  fit() {
    this.show(-this.whole * 0.005, this.whole * 1.01);
  },

  zoom(factor, anchor) {
    const length = this.end - this.start;
    const next = Math.max(length / factor, 0.01);
    this.show(anchor - ((anchor - this.start) * next) / length, next);
  },

  holds(item) {
    return item.end >= this.start && item.start <= this.end;
  },

  isDimmed(instruction) {
    if (instruction === this.selected) return false;
    if (this.onlyCritical && !instruction.critical) return true;
    return this.matches !== null && !this.matches.has(instruction);
  },
};

/** With `step`, there are enough digits to tell times that far apart. */
function formatTime(time, step) {
  const size = Math.max(Math.abs(time), step || 0);
  const [unit, scale] = size >= 1e6 ? ["s", 1e6] : size >= 1e3 ? ["ms", 1e3] : ["µs", 1];
  const needed = step ? Math.ceil(-Math.log10(step / scale) - 1e-9) : size / scale < 10 ? 2 : 1;
  return `${(time / scale).toFixed(Math.max(needed, 0))} ${unit}`;
}

function formatBytes(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  if (bytes < 1024 ** 2) return `${(bytes / 1024).toFixed(1)} KiB`;
  return `${(bytes / 1024 ** 2).toFixed(1)} MiB`;
}

function titleOf({ id, opcode, name }) {
  return `#${id} ${opcode} ${name}`.trim();
}

/** The instructions that have every word, in order of time. "#7" means that one alone. */
function search(query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  return plan.inTimeOrder.filter((instruction) => {
    if (instruction.searchText === undefined) {
      const { name, opcode, kernel, kernels, reads, writes } = instruction;
      const tensors = reads.concat(writes).map((id) => plan.tensors[id]);
      const texts = [name, opcode, kernel].concat(kernels.map((part) => part.name), tensors);
      instruction.searchText = texts.join("\n").toLowerCase();
    }
    return words.every((word) =>
      /^#\d+$/.test(word) ? word === `#${instruction.id}` : instruction.searchText.includes(word));
  });
}
