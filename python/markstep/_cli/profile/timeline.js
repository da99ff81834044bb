// Draws the tracks and the memory on one time axis. Times are in nanoseconds.
// Names are the user's text: they go only to the canvas and to `textContent`.
"use strict";

const GUTTER = 170, AXIS = 20, ROW = 19, GAP = 6, MEMORY = 64;
const COLOURS = {
  record: "part0", compile: "part1", sync: "part4", wait: "part2", read: "part2", run: "part4",
  kernel: "part2", "loader wait": "part3", aten: "aten", "eager fallback": "aten",
  await: "collective", collective: "collective",
};

const byId = (id) => document.getElementById(id);
const { labels, tracks, steps } = JSON.parse(byId("data").textContent);
const canvas = document.querySelector("canvas");
const pen = canvas.getContext("2d");
const theme = getComputedStyle(document.documentElement);
const colour = (name) => theme.getPropertyValue(`--${name}`);
for (const label of labels) label.colour = colour(COLOURS[label.kind] ?? "scope");

const events = [];
let memoryTop = AXIS;
for (const track of tracks) {
  track.top = memoryTop;
  let depthCount = 1;
  for (const [label, start, duration, depth, memory] of track.events) {
    const top = track.top + depth * ROW;
    events.push({ label: labels[label], start, end: start + duration, top, memory });
    depthCount = Math.max(depthCount, depth + 1);
  }
  memoryTop += depthCount * ROW + GAP;
}
const samples = events.filter((event) => event.memory > 0).sort((a, b) => a.start - b.start);
const lastEnd = events.reduce((end, event) => Math.max(end, event.end), 1);
// A scope around the whole run reaches back before the events that were kept.
const firstStart = steps[0]?.start ?? events.reduce((at, event) => Math.min(at, event.start), lastEnd);
const byLength = [...steps].sort((a, b) => a.end - a.start - (b.end - b.start));

let from = 0, span = 1, step = byLength[byLength.length >> 1];

const width = () => canvas.clientWidth - GUTTER;
const xOf = (time) => GUTTER + ((time - from) / span) * width();
const timeAt = (x) => from + ((x - GUTTER) / width()) * span;
const milliseconds = (time) => `${+(time / 1e6).toPrecision(3)} ms`;
const mebibytes = (bytes) => `${(bytes / 2 ** 20).toFixed(2)} MiB`;

function writeWithin(text, x, top, room, ink = "ink") {
  pen.save();
  pen.beginPath();
  pen.rect(x, top, room, ROW);
  pen.clip();
  pen.fillStyle = colour(ink);
  pen.fillText(text, x + 3, top + 13);
  pen.restore();
}

function drawAxis(height) {
  const power = 10 ** Math.floor(Math.log10(span / 4));
  const tick = power * (span / power > 25 ? 5 : span / power > 10 ? 2 : 1);
  for (let offset = 0; offset < span; offset += tick) {
    const x = xOf(from + offset);
    pen.fillStyle = colour("rule");
    pen.fillRect(x, 0, 1, height);
    writeWithin(milliseconds(offset), x, 0, 90, "faint");
  }
  pen.fillStyle = colour("faint");
  for (const { end } of steps) if (end >= from) pen.fillRect(xOf(end), AXIS, 0.5, height);
}

function drawEvents() {
  for (const track of tracks) writeWithin(track.name, 0, track.top, GUTTER - 6);
  for (const { label, start, end, top } of events) {
    if (end < from || start > from + span) continue;
    const left = Math.max(GUTTER, xOf(start)), room = xOf(Math.min(end, from + span)) - left;
    pen.fillStyle = label.colour;
    pen.fillRect(left, top, Math.max(room - 0.7, 0.7), ROW - 1);
    if (room > 26) writeWithin(label.name, left, top, room - 3);
  }
}

// Each kernel's figure holds until the next one starts.
function drawMemory() {
  const visible = samples
    .map((sample, index) => ({ ...sample, end: samples[index + 1]?.start ?? sample.end }))
    .filter(({ start, end }) => end >= from && start <= from + span);
  const most = visible.reduce((bytes, sample) => Math.max(bytes, sample.memory), 0);
  pen.fillStyle = colour("part0");
  pen.beginPath();
  for (const { start, end, memory } of visible) {
    const left = Math.max(GUTTER, xOf(start)), height = (memory / most) * MEMORY;
    pen.rect(left, memoryTop + MEMORY - height, xOf(end) - left, height);
  }
  pen.fill();
  writeWithin("memory", 0, memoryTop, GUTTER);
  writeWithin(`up to ${mebibytes(most)}`, 0, memoryTop + ROW, GUTTER, "faint");
}

function draw() {
  const height = memoryTop + MEMORY;
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  drawAxis(height);
  drawEvents();
  drawMemory();
}

function show(start, length, words = `From ${milliseconds(start)}`) {
  span = Math.min(Math.max(length, 1000), 4 * lastEnd);
  from = start;
  byId("shown").textContent = words;
  draw();
}

// The device runs a step while Python records the next, so that one is in view too.
function showStep(chosen) {
  if (!chosen) return;
  step = chosen;
  const end = steps[steps.indexOf(step) + 1]?.end ?? lastEnd;
  show(step.start, end - step.start, `Step ${step.number} and the next`);
}

function showAll() {
  const words = steps.length ? `Steps ${steps[0].number} to ${steps.at(-1).number}` : "All events";
  show(firstStart, lastEnd - firstStart, words);
}

function zoom(factor, centre = from + span / 2) {
  if (span * factor >= 1000) show(centre - (centre - from) * factor, span * factor);
}

function describe({ label, start, end, memory }) {
  const rate = (amount, unit) => amount && `${(amount / (end - start)).toFixed(1)} ${unit}`;
  return [
    label.name, milliseconds(end - start), label.scope && `in ${label.scope}`, label.source,
    label.op, label.detail, rate(label.flops, "GFLOP/s"), rate(label.bytes_accessed, "GB/s"),
    memory && `${mebibytes(memory)} held`,
  ].filter(Boolean).join(" · ");
}

canvas.onpointermove = ({ buttons, movementX, offsetX: x, offsetY: y }) => {
  if (buttons && movementX) return show(from - (movementX / width()) * span, span);
  const pointed = x >= GUTTER && events.find(({ start, end, top }) =>
    top <= y && y < top + ROW && xOf(start) - 1 <= x && x <= xOf(end) + 1);
  if (pointed) byId("pointed").textContent = describe(pointed);
};
canvas.onpointerdown = canvas.onpointermove;
canvas.addEventListener("wheel", (wheel) => {
  if (!wheel.ctrlKey && !wheel.metaKey) return;
  wheel.preventDefault();
  zoom(Math.exp(wheel.deltaY / 300), timeAt(wheel.offsetX));
}, { passive: false });
byId("previous").onclick = () => showStep(steps[steps.indexOf(step) - 1]);
byId("next").onclick = () => showStep(steps[steps.indexOf(step) + 1]);
byId("slowest").onclick = () => showStep(byLength.at(-1));
byId("all").onclick = showAll;
byId("zoom-in").onclick = () => zoom(1 / 2);
byId("zoom-out").onclick = () => zoom(2);
window.onresize = draw;

if (step) showStep(step);
else showAll();
