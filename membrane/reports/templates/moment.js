// What was alive at the chosen moment, as a table by site and as a tree by call stack.
function aliveNow() {
  const {series, peak, end} = view.process, at = view.moment;
  // These two moments are known in full, and the others by their largest sites.
  const full = at >= lastIndex() ? end : at === peakIndex() ? peak : [];
  const drawn = series.map(layer => ({...layer, bytes: layer.bytes[at], count: layer.counts[at]}))
    .filter(layer => layer.bytes);
  const total = layers => sum(layers.map(layer => layer.bytes));
  // A file from an earlier release may lack a part of either.
  const alive = full.length && (!series.length || total(full) === total(drawn)) ? full : drawn;
  // Only bytes are followed over time, so a leak without any is listed at every moment.
  const listed = new Set(alive.map(identity));
  const leaks = view.process.withoutBytes.filter(layer => !listed.has(identity(layer)));
  return [...alive, ...leaks.map(layer => ({...layer, isOfWholeRun: true}))];
}

function objects(layer) {
  if (layer.isTotal) return layer.kind;
  const count = layer.count ? `${layer.count.toLocaleString("en")} ` : "";
  const pinned = layer.kind === "event" && layer.bytes ? [layer.count === 1 ? "with its pinned host array" : "with pinned host arrays"] : [];
  const when = layer.isOfWholeRun ? ["leaked over the whole run"] : [];
  return [`${count}${layer.kind}${layer.count === 1 ? "" : "s"}`, ...(layer.labels ?? []), ...pinned, ...when].join(" ");
}

function drawTable(layers, shown) {
  const colours = new Map(shown.filter(band => band.layer).map(band => [identity(band.layer), band.colour]));
  const place = layer => ownFrames(layer).map(frameText).join("\n");
  const compare = view.sortKey === "place"
    ? (a, b) => place(a).localeCompare(place(b), "en", {numeric: true})
    : (a, b) => (a[view.sortKey] ?? 0) - (b[view.sortKey] ?? 0);
  const line = (frame, lead) =>
    element("div", lead ? {class: "mb-quiet"} : {}, lead, element("code", {}, frameText(frame)));
  const rows = [...layers].sort((a, b) => view.sortSign * compare(a, b)).map(layer => {
    const [first, ...callers] = ownFrames(layer), colour = colours.get(identity(layer));
    return element("tr", {},
      element("td", {class: "number"}, layer.bytes ? formatSize(layer.bytes) : ""),
      element("td", {}, colour && layer.bytes ? swatch(colour) : "", objects(layer)),
      element("td", {}, first === undefined ? "" : line(first, ""),
        ...layer.stack.slice(layer.own).map(frame => line(frame, "inside ")),
        ...callers.slice(0, 1).map(frame => line(frame, "called from "))));
  });
  byId("sites").tBodies[0].replaceChildren(...rows);
}

// The branches at one depth, of layers whose stacks are the same above it.
function branches(layers, depth, total) {
  const byFrame = new Map();
  for (const layer of layers) {
    const key = layer.stack[depth] ?? layer;
    byFrame.set(key, [...(byFrame.get(key) ?? []), layer]);
  }
  const size = group => sum(group.map(layer => layer.bytes));
  return [...byFrame].sort((a, b) => size(b[1]) - size(a[1])).map(([key, group]) => {
    const style = `--share:${100 * size(group) / total}%`, bytes = element("b", {}, formatSize(size(group)));
    if (typeof key !== "number") return element("div", {class: "leaf", style}, bytes, objects(key));
    const isOpen = view.words.length || 10 * size(group) >= total;
    return element("details", isOpen ? {open: ""} : {},
      element("summary", {style}, bytes, element("code", {}, frameText(key))),
      ...branches(group, depth + 1, total));
  });
}

function drawMoment(shown) {
  const {times} = view.process, all = aliveNow(), layers = all.filter(matches);
  const bytes = some => sum(some.map(layer => layer.bytes));
  const seconds = view.picked ?? times[view.moment];
  const time = times.length ? formatTime(seconds, (view.to - view.from) / 500) : "";
  const when = !times.length ? ""
    : view.moment === lastIndex() ? " at the end"
    : view.moment === peakIndex() ? ` at the peak, ${time}` : ` at ${time}`;
  const amount = !view.words.length ? formatSize(bytes(all))
    : layers.length ? `${formatSize(bytes(layers))} of ${formatSize(bytes(all))} matches the search`
    : "nothing matches the search";
  byId("moment").textContent = `Alive${when}: ${amount}`;
  const values = {min: 0, max: times.at(-1), now: seconds, text: byId("moment").textContent};
  for (const [key, value] of Object.entries(values)) byId("chart").setAttribute(`aria-value${key}`, value ?? 0);
  const undrawn = bytes(layers) - sum(shown.map(band => band.bytes[view.moment]));
  byId("undrawn").textContent = view.process.series.length && undrawn > 0
    ? `The chart lacks ${formatSize(undrawn)} of this, from sites too small to be followed over time.` : "";
  drawTable(layers, shown);
  byId("tree").replaceChildren(...branches(layers.filter(layer => layer.bytes), 0, bytes(layers)));
}
