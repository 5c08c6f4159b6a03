// A canvas on the shared axis of time, and that axis.
"use strict";
/* global view, formatTime */
/* exported Surface, drawAxis, withGap */

const colourNames = ["paper", "stripe", "rule", "ink", "muted", "accent", "critical", "bar-ink"];

/** Parts a box from the next by a pixel, if it can spare one. */
function withGap(pixels) {
  return pixels > 3 ? pixels - 1 : Math.max(pixels, 1);
}

class Surface {
  constructor(id) {
    this.canvas = document.getElementById(id);
    this.pen = this.canvas.getContext("2d");
    this.left = 84;
  }

  /** Clears it, at its present size and in the present colours. */
  begin() {
    const { canvas, pen } = this;
    this.width = canvas.clientWidth;
    this.height = canvas.clientHeight;
    // All share the width of the tracks, which a scroll bar may narrow.
    this.right = Math.max(document.getElementById("tracks").clientWidth - 12, this.left + 1);
    this.scale = (this.right - this.left) / (view.end - view.start);
    canvas.width = Math.round(this.width * devicePixelRatio);
    canvas.height = Math.round(this.height * devicePixelRatio);
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "11px system-ui, sans-serif";
    pen.textBaseline = "middle";

    const style = getComputedStyle(canvas);
    this.colours = {};
    for (const name of colourNames) this.colours[name] = style.getPropertyValue(`--${name}`);
  }

  xOf(time) {
    return this.left + (time - view.start) * this.scale;
  }

  timeAt(x) {
    return view.start + (x - this.left) / this.scale;
  }

  /** Its left edge and its width. Canvases lose precision far outside themselves. */
  extentOf(item) {
    const left = Math.max(this.xOf(item.start), this.left - 4);
    const right = Math.min(this.xOf(item.end), this.right + 4);
    return [left, Math.max(right - left, 1)];
  }

  clipToPlot() {
    this.pen.beginPath();
    this.pen.rect(this.left, 0, this.right - this.left, this.height);
    this.pen.clip();
  }

  label(text, y, colour = this.colours.muted) {
    this.pen.fillStyle = colour;
    this.pen.fillText(text, 16, y);
  }

  /** Round times, at least 80 pixels apart. */
  ticks() {
    const least = 80 / this.scale;
    const power = 10 ** Math.floor(Math.log10(least));
    const step = power * [1, 2, 5, 10].find((factor) => factor * power >= least);
    const times = [];
    for (let i = Math.ceil(view.start / step); i * step <= view.end; ++i) times.push(i * step);
    return { times, step };
  }

  drawGrid() {
    this.pen.fillStyle = this.colours.rule;
    for (const time of this.ticks().times) {
      this.pen.fillRect(Math.round(this.xOf(time)), 0, 1, this.height);
    }
  }
}

function drawAxis(surface) {
  surface.begin();
  surface.drawGrid();
  const { pen } = surface;
  pen.fillRect(0, surface.height - 1, surface.width, 1);
  pen.fillStyle = surface.colours.muted;
  const { times, step } = surface.ticks();
  for (const time of times) {
    const text = time === 0 ? "0" : formatTime(time, step);
    const x = surface.xOf(time) + 5;
    if (x + pen.measureText(text).width < surface.width) pen.fillText(text, x, 11);
  }
}
