// The arena over time: each block at its offset while it is in use, under a line for their sum.
"use strict";
/* global plan, view, Surface, withGap, formatBytes */
/* exported Memory */

class Memory extends Surface {
  constructor() {
    super("memory");
    const changes = plan.blocks.flatMap(({ start, end, bytes }) => [[start, bytes], [end, -bytes]]);
    changes.sort((a, b) => a[0] - b[0] || a[1] - b[1]);
    let bytes = 0;
    this.steps = changes.map(([time, change]) => ({ time, bytes: (bytes += change) }));
  }

  yOf(bytes) {
    return this.height - 6 - ((this.height - 16) * bytes) / Math.max(plan.arena, 1);
  }

  bytesInUseAt(time) {
    return this.steps.reduce((bytes, step) => (step.time <= time ? step.bytes : bytes), 0);
  }

  blockAt(x, y) {
    const time = this.timeAt(x);
    return plan.blocks.find(({ start, end, offset, bytes }) =>
      time >= start && time <= end && y <= this.yOf(offset) && y >= this.yOf(offset + bytes));
  }

  draw() {
    this.begin();
    const { pen, colours } = this;
    this.drawGrid();
    this.label(formatBytes(plan.arena), 12);
    this.label("arena", this.height / 2, colours.ink);
    this.label("0", this.height - 9);
    this.clipToPlot();

    const { id, reads = [], writes = [] } = view.selected || { id: -1 };
    const operands = new Set(reads.concat(writes));
    for (const block of plan.blocks) {
      if (!view.holds(block)) continue;
      const isOperand = operands.has(block.tensor) || block.scratchOf === id;
      const [x, width] = this.extentOf(block);
      const top = this.yOf(block.offset + block.bytes);
      const height = this.yOf(block.offset) - top;
      pen.fillStyle = isOperand || block.tensor !== undefined ? colours.accent : colours.muted;
      pen.globalAlpha = isOperand ? 0.9 : 0.2;
      pen.fillRect(x, top, withGap(width), withGap(height));
    }
    pen.globalAlpha = 1;
    this.drawSum();
  }

  drawSum() {
    const { pen } = this;
    let y = this.yOf(this.bytesInUseAt(view.start));
    pen.beginPath();
    pen.moveTo(this.left, y);
    this.steps.forEach(({ time, bytes }, i) => {
      const next = this.steps[i + 1];
      if (time <= view.start || time > view.end || (next && next.time === time)) return;
      pen.lineTo(this.xOf(time), y);
      pen.lineTo(this.xOf(time), (y = this.yOf(bytes)));
    });
    pen.lineTo(this.right, y);
    pen.strokeStyle = this.colours.accent;
    pen.lineWidth = 1;
    pen.stroke();
  }
}
