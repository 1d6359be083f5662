// The chart of bytes over time. It is drawn in steps, since a level holds until the next sample.
const MARGIN = {left: 72, right: 34, top: 22, bottom: 24};
const plotWidth = () => byId("chart").clientWidth - MARGIN.left - MARGIN.right;
const toX = seconds => MARGIN.left + plotWidth() * (seconds - view.from) / (view.to - view.from);

function toSeconds(clientX) {
  const share = (clientX - byId("chart").getBoundingClientRect().left - MARGIN.left) / plotWidth();
  return view.from + Math.min(Math.max(share, 0), 1) * (view.to - view.from);
}

// The largest layers that match the search get a colour each, and the others share one band.
function bands() {
  const layers = view.process.series.filter(matches);
  const named = layers.filter(layer => layer.kind !== "other sites").slice(0, COLOURS.length);
  const found = named.map((layer, at) =>
    ({layer, name: shortName(layer, named), colour: COLOURS[at], bytes: layer.bytes}));
  const rest = layers.filter(layer => !named.includes(layer));
  const bytes = view.process.times.map((_, at) => sum(rest.map(layer => layer.bytes[at])));
  return rest.length ? [...found, {name: "other sites", colour: GREY, bytes}] : found;
}

// The line that made it, and only as much more as tells it from the others.
function shortName(layer, others) {
  const positions = each => ownFrames(each).map(frame => data.frames[frame][0]);
  const own = positions(layer);
  if (!own.length) return layer.kind;
  const twins = others.filter(other => other !== layer && positions(other)[0] === own[0]);
  const alike = twins.filter(twin => twin.kind === layer.kind);
  const caller = own.find((position, at) => alike.some(twin => positions(twin)[at] !== position));
  return own[0] + (caller ? ` from ${caller}` : "") + (alike.length < twins.length ? ` (${layer.kind}s)` : "");
}

function timeStep() {
  const least = (view.to - view.from) / Math.max(plotWidth() / 110, 2);
  const decade = 10 ** Math.floor(Math.log10(least));
  const steps = least > 10 && least < 86400
    ? [15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 14400, 21600, 43200, 86400]
    : [1, 2, 5, 10].map(factor => factor * decade);
  return steps.find(step => step >= least);
}

function drawChart(shown) {
  const {times} = view.process, chart = byId("chart"), parts = [];
  const visible = times.map((_, at) => at).slice(indexAt(view.from), indexAt(view.to) + 1);
  const total = at => sum(shown.map(band => band.bytes[at]));
  const highest = Math.max(...visible.map(total), 1);
  const step = 2 ** Math.max(Math.ceil(Math.log2(highest / 5)), 0);
  const top = step * Math.ceil(highest / step), bottom = chart.clientHeight - MARGIN.bottom;
  const toY = bytes => bottom - (bottom - MARGIN.top) * bytes / top;
  const clipped = seconds => toX(Math.min(Math.max(seconds, view.from), view.to));

  for (let bytes = 0; bytes <= top; bytes += step) {
    const y = toY(bytes);
    parts.push(element("line", {class: "grid", x1: toX(view.from), x2: toX(view.to), y1: y, y2: y}));
    parts.push(element("text", {x: MARGIN.left - 8, y: y + 4, "text-anchor": "end"}, formatSize(bytes)));
  }
  const tick = timeStep();
  for (let count = Math.ceil(view.from / tick); count * tick <= view.to; count++) {
    const place = {x: toX(count * tick), y: bottom + 18, "text-anchor": "middle"};
    parts.push(element("text", {class: "time", ...place}, formatTime(count * tick, tick)));
  }
  // The tallest outline first, so that each lower one is painted over it.
  shown.map((band, number) => {
    const level = at => toY(sum(shown.slice(0, number + 1).map(each => each.bytes[at])));
    const steps = visible.map(at => `H${clipped(times[at])}V${level(at)}`).join("");
    const d = `M${toX(view.from)} ${bottom}${steps}H${toX(view.to)}V${bottom}Z`;
    return element("path", {d, fill: band.colour}, element("title", {}, band.name));
  }).reverse().forEach(area => parts.push(area));

  if (visible.includes(view.moment)) {
    const x = clipped(view.picked ?? times[view.moment]), y = toY(total(view.moment));
    const anchor = x > chart.clientWidth / 2 ? "end" : "start";
    parts.push(
      element("line", {class: "cursor", x1: x, x2: x, y1: MARGIN.top - 6, y2: bottom}),
      element("circle", {class: "mark", cx: x, cy: y, r: 4}),
      element("text", {x, y: MARGIN.top - 9, "text-anchor": anchor}, formatSize(total(view.moment))),
    );
  }
  parts.push(element("rect", {id: "selection", class: "selection", y: MARGIN.top, height: bottom - MARGIN.top}));
  chart.replaceChildren(...parts);
  byId("legend").replaceChildren(...shown.map(band =>
    element("li", {}, swatch(band.colour), element("code", {}, band.name))));
}
