// What the mouse and the keyboard do.
const duration = () => Math.max(view.process.times.at(-1) ?? 0, 1e-6);

function draw() {
  const shown = bands(), hasChart = shown.length > 0;
  byId("over-time").hidden = !hasChart;
  byId("chart-buttons").hidden = !view.process.series.length;
  byId("zoom-out").disabled = view.from === 0 && view.to === duration();
  if (hasChart) drawChart(shown);
  drawMoment(shown);
}

function zoom(from, to) {
  const width = Math.min(Math.max(to - from, 1e-5), duration());
  view.from = Math.min(Math.max(from, 0), duration() - width);
  view.to = width === duration() ? width : view.from + width;
  draw();
}

// `seconds` is where the reader has clicked, which may be well after the sample that holds there.
function pick(index, seconds) {
  view.moment = Math.min(Math.max(index, 0), lastIndex());
  view.picked = seconds;
  const at = seconds ?? view.process.times[view.moment], half = (view.to - view.from) / 2;
  if (at < view.from || at > view.to) zoom(at - half, at + half);
  else draw();
}

function zoomBy(factor) {
  const at = view.picked ?? view.process.times[view.moment], half = factor * (view.to - view.from) / 2;
  zoom(at - half, at + half);
}

function chooseProcess(number) {
  view.process = data.processes[number];
  Object.assign(view, {from: 0, to: duration(), picked: undefined});
  view.moment = view.process.series.length ? peakIndex() : lastIndex();
  draw();
}

let pressedAt = null;
byId("chart").addEventListener("pointerdown", event => {
  pressedAt = event.clientX;
  byId("chart").setPointerCapture(event.pointerId);
});
byId("chart").addEventListener("pointermove", event => {
  if (pressedAt === null) return;
  const ends = [pressedAt, event.clientX].map(x => toX(toSeconds(x)));
  byId("selection").setAttribute("x", Math.min(...ends));
  byId("selection").setAttribute("width", Math.abs(ends[1] - ends[0]));
});
byId("chart").addEventListener("pointerup", event => {
  if (pressedAt === null) return;
  const [from, to] = [pressedAt, event.clientX].map(toSeconds).sort((a, b) => a - b);
  const isDrag = toX(to) - toX(from) > 5;
  pressedAt = null;
  if (isDrag) Object.assign(view, {from, to});
  pick(indexAt(to), to);
});
byId("chart").addEventListener("pointercancel", () => { pressedAt = null; draw(); });
byId("chart").addEventListener("dblclick", () => zoom(0, duration()));
byId("chart").addEventListener("keydown", event => {
  const stride = event.shiftKey ? 10 : 1;
  const action = {
    ArrowLeft: () => pick(view.moment - stride),
    ArrowRight: () => pick(view.moment + stride),
    Home: () => pick(0),
    End: () => pick(lastIndex()),
    "+": () => zoomBy(0.5),
    "=": () => zoomBy(0.5),
    "-": () => zoomBy(2),
    "0": () => zoom(0, duration()),
    Escape: () => zoom(0, duration()),
  }[event.key];
  if (action && !(event.ctrlKey || event.metaKey || event.altKey)) {
    event.preventDefault();
    action();
  }
});
byId("to-peak").addEventListener("click", () => pick(peakIndex()));
byId("to-end").addEventListener("click", () => pick(lastIndex()));
byId("zoom-out").addEventListener("click", () => { zoom(0, duration()); byId("chart").focus(); });

function search() {
  const box = byId("search"), before = box.getBoundingClientRect().top;
  view.words = box.value.toLowerCase().split(/\s+/).filter(Boolean);
  for (const card of document.querySelectorAll(".mb-findings > li")) card.hidden = !isWanted(card.textContent);
  draw();
  scrollBy(0, box.getBoundingClientRect().top - before);  // findings above it may have gone
}

byId("search").addEventListener("input", search);
document.addEventListener("keydown", event => {
  if (event.key === "/" && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").focus();
  }
});

for (const button of document.querySelectorAll("#sites th button")) {
  button.addEventListener("click", () => {
    const {key} = button.dataset;
    view.sortSign = key === view.sortKey ? -view.sortSign : key === "place" ? 1 : -1;
    view.sortKey = key;
    for (const header of document.querySelectorAll("#sites th")) header.removeAttribute("aria-sort");
    button.parentNode.setAttribute("aria-sort", view.sortSign > 0 ? "ascending" : "descending");
    draw();
  });
}

byId("process-choice").hidden = data.processes.length < 2;
byId("process").append(...data.processes.map(each =>
  element("option", {}, `${each.name}, peak ${formatSize(each.peakBytes ?? 0)}`)));
byId("process").addEventListener("change", event => chooseProcess(event.target.selectedIndex));
addEventListener("resize", draw);

byId("process").selectedIndex = data.first;
chooseProcess(data.first);

// After Back or a reload, a browser may put its own memory of the controls into them.
addEventListener("pageshow", () => setTimeout(() => {
  const chosen = Math.max(byId("process").selectedIndex, 0);
  if (data.processes[chosen] !== view.process) chooseProcess(chosen);
  if (byId("search").value) search();
}));
