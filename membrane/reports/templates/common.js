// The data, what the reader has chosen, and helpers. Users' text only ever goes into text nodes.
const byId = id => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const COLOURS = ["#3b6fb6", "#e08a1e", "#2a9d8f", "#c8553d", "#8e6bbf", "#7a9a3a", "#c06c9b"];
const GREY = "#8d99a6";

// `moment` is an index into the process's times. The chart shows the seconds `from` to `to`.
const view = {process: null, moment: 0, picked: undefined, from: 0, to: 0, words: [], sortKey: "bytes", sortSign: -1};

function element(name, attributes, ...children) {
  const isDrawn = ["line", "path", "text", "rect", "circle", "title"].includes(name);
  const made = isDrawn
    ? document.createElementNS(byId("chart").namespaceURI, name)
    : document.createElement(name);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  made.append(...children);
  return made;
}

const swatch = colour => element("i", {class: "swatch", style: `background:${colour}`});
const sum = numbers => numbers.reduce((total, each) => total + each, 0);

function formatSize(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  let power = 0;
  while (bytes / 1024 ** power >= 1023.95 && power < 4) power++;
  return `${+(bytes / 1024 ** power).toFixed(1)} ${units[power]}`;
}

// `step` is the smallest difference that has to show.
function formatTime(seconds, step) {
  const digits = Math.min(Math.max(Math.ceil(-Math.log10(step)), 0), 6);
  const rounded = +seconds.toFixed(digits);
  if (view.to < 120) return `${rounded} s`;
  const two = number => String(Math.floor(number)).padStart(2, "0");
  const fraction = (rounded % 1).toFixed(digits).slice(1);
  return `${Math.floor(rounded / 3600)}:${two(rounded / 60 % 60)}:${two(rounded % 60)}${fraction}`;
}

function frameText(number) {
  const [position, inFunction, source] = data.frames[number];
  return position + inFunction + (source && `: ${source}`);
}

function isWanted(text) {
  const lower = text.toLowerCase();
  return view.words.every(word => lower.includes(word));
}

// A layer is the objects of one kind from one site, or a total that has no site.
const matches = layer =>
  isWanted([layer.kind, ...(layer.labels ?? []), ...layer.allLabels, ...layer.holders, ...layer.stack.map(frameText)].join("\n"));
const identity = layer => `${layer.kind} ${layer.stack.slice(0, layer.own)}`;
const ownFrames = layer => layer.stack.slice(0, layer.own).reverse();

// The last sample at or before a time: its levels hold until the next.
const indexAt = seconds => Math.max(view.process.times.findLastIndex(at => at <= seconds), 0);
const lastIndex = () => view.process.times.length - 1;

function peakIndex() {
  const {times, series} = view.process;
  const totals = times.map((_, at) => sum(series.map(layer => layer.bytes[at])));
  const at = times.findIndex((time, at) =>
    time === view.process.peakTime && totals[at] >= view.process.peakBytes);
  return at < 0 ? totals.indexOf(Math.max(...totals)) : at;
}
