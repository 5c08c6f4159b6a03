// A track for each physical stream and each host thread, and the arrows between them.
"use strict";
/* global plan, view, Surface, withGap */
/* exported Tracks */

class Tracks extends Surface {
  constructor() {
    super("tracks");
    const threads = plan.launches.reduce((count, launch) => Math.max(count, launch.thread + 1), 0);
    const make = (count, noun) =>
      Array.from({ length: count }, (_, i) => ({ label: `${noun} ${i}`, items: [] }));
    this.streams = make(plan.streams, "stream");
    this.threads = make(threads, "thread");
    for (const item of plan.inTimeOrder) this.streams[item.stream].items.push(item);
    for (const launch of plan.launches) {
      launch.of = launch.instruction === null ? null : plan.instructions[launch.instruction];
      this.threads[launch.thread].items.push(launch);
    }
    this.tracks = this.streams.concat(this.threads);
    this.events = plan.instructions.flatMap(({ waits }) => waits.filter((wait) => wait.event));
  }

  /** Streams share the height that is on offer, within reason. Beyond that, they scroll. */
  layOut(available) {
    const threadHeight = 17;
    const each = (available - threadHeight * this.threads.length) / this.streams.length;
    let top = 0;
    for (const track of this.tracks) {
      track.top = top;
      track.height = Math.max(18, Math.min(Math.floor(each), 48));
      if (this.threads.includes(track)) track.height = threadHeight;
      top += track.height;
    }
    this.canvas.style.height = `${top}px`;
  }

  /** The nearest instruction or launch, if one is within a few pixels. */
  itemAt(x, y) {
    const track = this.tracks.find(({ top, height }) => y >= top && y < top + height);
    if (!track || x < this.left) return null;
    const time = this.timeAt(x);
    let nearest = null;
    let least = 3 / this.scale;
    for (const item of track.items) {
      const distance = Math.max(item.start - time, time - item.end, 0);
      if (distance < least) [nearest, least] = [item, distance];
    }
    return nearest;
  }

  draw() {
    this.begin();
    const { pen, colours } = this;
    this.tracks.forEach((track, i) => {
      pen.fillStyle = i % 2 ? colours.stripe : colours.paper;
      pen.fillRect(0, track.top, this.width, track.height);
      this.label(track.label, track.top + track.height / 2);
    });
    this.drawGrid();
    if (this.threads.length) pen.fillRect(0, this.threads[0].top, this.width, 1);
    this.clipToPlot();

    for (const track of this.streams) {
      for (const item of track.items) if (view.holds(item)) this.drawInstruction(item);
    }
    for (const track of this.threads) {
      for (const launch of track.items) if (view.holds(launch)) this.drawLaunch(launch, track);
    }
    if (view.showEvents) this.drawEvents();
    this.drawCriticalPath();
    if (view.selected) this.drawSelection(view.selected);
  }

  boxOf(instruction) {
    const { top, height } = this.streams[instruction.stream];
    const margin = Math.round(height * 0.14);
    const [x, width] = this.extentOf(instruction);
    return [x, top + margin, withGap(width), height - 2 * margin];
  }

  drawInstruction(instruction) {
    const { pen } = this;
    const [x, y, width, height] = this.boxOf(instruction);
    pen.globalAlpha = view.isDimmed(instruction) ? 0.16 : 1;
    pen.fillStyle = instruction.colour;
    pen.fillRect(x, y, width, height);
    if (width > 12) {
      pen.fillStyle = this.colours.paper;
      for (const kernel of instruction.kernels.slice(1)) {
        pen.fillRect(this.xOf(kernel.start), y + height - 4, 1, 4);
      }
    }
    this.drawName(instruction.name || instruction.opcode, x, width, y + height / 2);
    pen.globalAlpha = 1;
  }

  drawLaunch(launch, { top, height }) {
    const { pen } = this;
    const [x, width] = this.extentOf(launch);
    const isSelected = launch.of !== null && launch.of === view.selected;
    pen.globalAlpha = launch.of && view.isDimmed(launch.of) ? 0.16 : 1;
    pen.fillStyle = isSelected ? this.colours.accent : "#c3cbd8";
    pen.fillRect(x, top + 3, withGap(width), height - 5);
    if (!launch.of) this.drawName("graph launch", x, width, top + height / 2 + 0.5);
    pen.globalAlpha = 1;
  }

  /** Names are paths, so a name that is too long keeps its end. */
  drawName(name, x, width, y) {
    const { pen } = this;
    const left = Math.max(x, this.left) + 5;
    const room = Math.min(x + width, this.right) - left - 3;
    if (room < 26) return;
    let text = name;
    for (let kept = Math.floor(room / 5); kept > 0 && pen.measureText(text).width > room; --kept) {
      text = `…${name.slice(-kept)}`;
    }
    pen.fillStyle = this.colours["bar-ink"];
    pen.fillText(text, left, y + 0.5);
  }

  crosses({ from, to }) {
    return view.holds({ start: from.end, end: to.start });
  }

  /** Thousands of arrows would hide the bars, so they wait for a closer look. */
  drawEvents() {
    const shown = this.events.filter(
      (wait) => this.crosses(wait) && !(view.isDimmed(wait.from) && view.isDimmed(wait.to)));
    this.hiddenEvents = shown.length > 400 ? shown.length : 0;
    if (this.hiddenEvents) return;
    this.pen.globalAlpha = shown.length > 60 || view.selected ? 0.3 : 0.6;
    for (const { from, to } of shown) this.drawArrow(from, to, this.colours.muted, 1);
    this.pen.globalAlpha = 1;
  }

  drawCriticalPath() {
    const { pen, colours } = this;
    plan.criticalPath.forEach((instruction, i) => {
      pen.globalAlpha = view.isDimmed(instruction) ? 0.16 : 1;
      const from = plan.criticalPath[i - 1];
      if (from && from.stream !== instruction.stream && this.crosses({ from, to: instruction })) {
        this.drawArrow(from, instruction, colours.critical, 1.5);
      }
      if (view.holds(instruction)) this.outline(instruction, colours.critical, 0);
    });
    pen.globalAlpha = 1;
  }

  drawSelection(instruction) {
    for (const wait of instruction.waits.concat(instruction.waiters).slice(0, 400)) {
      const { from, to } = wait;
      const touches = from.stream === to.stream && to.start - from.end < 8 / this.scale;
      if (touches || !this.crosses(wait)) continue;
      this.drawArrow(from, to, this.colours.accent, 1.5, !wait.needed);
    }
    if (view.holds(instruction)) this.outline(instruction, this.colours.ink, 2);
  }

  outline(instruction, colour, outset) {
    const { pen } = this;
    const [x, y, width, height] = this.boxOf(instruction);
    pen.strokeStyle = pen.fillStyle = colour;
    pen.lineWidth = 2;
    if (width < 4 && !outset) {
      pen.fillRect(x, y, width, height);
    } else {
      const inset = 1 - outset;
      pen.strokeRect(x + inset, y + inset, width - 2 * inset, height - 2 * inset);
    }
  }

  drawArrow(from, to, colour, thickness, isDashed = false) {
    const { pen } = this;
    const middle = ({ stream }) => this.streams[stream].top + this.streams[stream].height / 2;
    const nearby = (time) => Math.max(-4000, Math.min(this.xOf(time), 8000));
    const [x0, x1, y1] = [nearby(from.end), nearby(to.start), middle(to)];
    // From the corner, so as not to strike out the name on the next bar.
    const y0 = middle(from) + ((to.stream < from.stream ? -1 : 1) * this.boxOf(from)[3]) / 2;
    const bend = Math.max(14, Math.min((x1 - x0) / 2, 60));
    pen.strokeStyle = pen.fillStyle = colour;
    pen.lineWidth = thickness;
    pen.setLineDash(isDashed ? [4, 3] : []);
    pen.beginPath();
    pen.moveTo(x0, y0);
    pen.bezierCurveTo(x0 + bend, y0, x1 - bend - 5, y1, x1 - 5, y1);
    pen.stroke();
    pen.setLineDash([]);
    pen.beginPath();
    pen.moveTo(x1, y1);
    pen.lineTo(x1 - 6, y1 - 3);
    pen.lineTo(x1 - 6, y1 + 3);
    pen.fill();
  }
}
