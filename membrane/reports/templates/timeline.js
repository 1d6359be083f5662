// A profile's timeline, in nanoseconds. Users' text only ever goes into text nodes and the canvas.
const timeline = (() => {
  const byId = id => document.getElementById(`timeline-${id}`);
  const data = JSON.parse(byId("data").textContent), canvas = byId("canvas");
  const KINDS = [
    ["kernels", "#3b6fb6", kind => kind === "launch"],
    ["transfers", "#e08a1e", (kind, lane) => lane.isQueue || kind === "new memory"],
    ["builds", "#8e6bbf", kind => kind === "build" || kind === "new kernel"],
    ["host waits", "#8d99a6", () => true],
  ];
  const BUSY = "#2a9d8f", AXIS = 22, LABEL = 16, BAR = 22, STEP = LABEL + BAR + 4, MOST_LISTED = 12;
  const state = {from: 0, to: data.length, chosen: new Set(), dragged: null};

  const width = () => canvas.clientWidth;
  const toX = time => width() * (time - state.from) / (state.to - state.from);
  const toTime = x => state.from + (state.to - state.from) * Math.min(Math.max(x / width(), 0), 1);
  const barTop = number => AXIS + number * STEP + LABEL;
  const titleOf = (row, lane) => data.rows[row][lane.isQueue ? "title" : "hostTitle"];

  function element(name, ...children) {
    const made = document.createElement(name);
    made.append(...children);
    return made;
  }

  // `step` is the smallest difference that has to show.
  function formatTime(time, step = time / 20) {
    const [scale, unit] = time >= 1e9 ? [1e9, "s"] : time >= 1e6 ? [1e6, "ms"] : [1e3, "µs"];
    const digits = Math.min(Math.max(Math.ceil(-Math.log10(step / scale)), 0), 9);
    return time ? `${+(time / scale).toFixed(digits)} ${unit}` : "0";
  }

  function drawAxis(pen, colours) {
    const least = (state.to - state.from) * 110 / width(), decade = 10 ** Math.floor(Math.log10(least));
    const step = [1, 2, 5, 10].map(factor => factor * decade).find(each => each >= least);
    for (let count = Math.ceil(state.from / step); count * step <= state.to; count++) {
      const x = Math.round(toX(count * step));
      pen.fillStyle = colours.rule;
      pen.fillRect(x, 0, 1, canvas.clientHeight);
      pen.fillStyle = colours.quiet;
      pen.fillText(formatTime(count * step, step), x + 4, 13);
    }
  }

  // Each column of pixels is as high as the share of its time in which the device was busy.
  function drawBusy(pen, spans, top) {
    const shares = new Float64Array(Math.ceil(width()));
    for (const [start, end, busy] of spans) {
      const left = Math.max(toX(start), 0), right = Math.min(toX(end), shares.length);
      for (let x = Math.floor(left); x < right && end > start; x++) {
        shares[x] += (Math.min(right, x + 1) - Math.max(left, x)) * busy / (end - start);
      }
    }
    pen.fillStyle = BUSY;
    shares.forEach((share, x) => pen.fillRect(x, top + BAR * (1 - share), 1, BAR * share));
  }

  // The chosen slices come last, since the shortest still take a pixel and would be covered.
  function drawLane(pen, lane, top) {
    for (const isChosen of [false, true]) {
      pen.globalAlpha = isChosen || !state.chosen.size ? 1 : 0.25;
      let covered = -1;
      for (const [row, start, length] of lane.slices) {
        const left = Math.max(toX(start), 0), right = Math.min(toX(start + length), width());
        if (state.chosen.has(row) !== isChosen || right < left || right < covered) continue;
        const size = Math.max(right - left - (right - left > 4 ? 1 : 0), 1);
        covered = left + size;
        pen.fillStyle = KINDS.find(([, , has]) => has(data.rows[row].kind, lane))[1];
        pen.fillRect(left, top, size, BAR);
        if (size > 40) {
          pen.save();
          pen.beginPath();
          pen.rect(left, top, size - 3, BAR);
          pen.clip();
          pen.fillStyle = data.rows[row].kind === "launch" ? "#fff" : "#10141a";
          pen.fillText(`${titleOf(row, lane)}  ${data.rows[row].place}`, left + 4, top + 15);
          pen.restore();
        }
      }
    }
    pen.globalAlpha = 1;
  }

  function draw() {
    const style = getComputedStyle(document.body), ratio = devicePixelRatio;
    const colours = Object.fromEntries(["ink", "quiet", "rule"].map(name => [name, style.getPropertyValue(`--${name}`)]));
    const names = [...data.devices.map(each => `busy: ${each.name}`), ...data.lanes.map(each => each.name)];
    canvas.style.height = `${AXIS + names.length * STEP}px`;
    Object.assign(canvas, {width: width() * ratio, height: canvas.clientHeight * ratio});
    const pen = canvas.getContext("2d");
    pen.scale(ratio, ratio);
    pen.font = "12px system-ui, sans-serif";
    drawAxis(pen, colours);
    data.devices.forEach((device, at) => drawBusy(pen, device.spans, barTop(at)));
    data.lanes.forEach((lane, at) => drawLane(pen, lane, barTop(data.devices.length + at)));
    pen.fillStyle = colours.ink;
    names.forEach((name, at) => pen.fillText(name, 4, barTop(at) - 4));
    if (state.dragged) {
      pen.globalAlpha = 0.15;
      pen.fillRect(state.dragged[0], 0, state.dragged[1] - state.dragged[0], canvas.clientHeight);
    }
    const step = (state.to - state.from) / 100;
    byId("range").textContent = `${formatTime(state.from, step)} to ${formatTime(state.to, step)}`;
    byId("all").disabled = byId("out").disabled = state.to - state.from >= data.length;
  }

  function zoom(from, to) {
    const length = Math.min(Math.max(to - from, 1000), data.length);
    state.from = Math.min(Math.max(from, 0), data.length - length);
    state.to = state.from + length;
    draw();
  }

  function zoomBy(factor, at = (state.from + state.to) / 2) {
    zoom(at - (at - state.from) * factor, at + (state.to - at) * factor);
  }

  function move(share) {
    const by = share * (state.to - state.from);
    zoom(state.from + by, state.to + by);
  }

  // A blocking transfer has a slice on its queue and one on its thread. It is listed once.
  function describeChosen() {
    const all = data.lanes.flatMap(lane =>
      lane.slices.filter(([row]) => state.chosen.has(row)).map(slice => [...slice, lane]));
    const found = all.some(each => each[3].isQueue) ? all.filter(each => each[3].isQueue) : all;
    if (!found.length) return state.chosen.size ? [element("p", "The timeline has no slice of that.")] : [];
    const rows = [...new Set(found.map(([row]) => row))], noun = found[0][3].isQueue ? "command" : "call";
    const title = rows.length > 1 ? `${rows.length} lines` : titleOf(rows[0], found[0][3]);
    const source = rows.length > 1 ? rows.slice(0, 5).map(row => data.rows[row].source[0] ?? "") : data.rows[rows[0]].source;
    const longest = found.toSorted((a, b) => b[2] - a[2]).slice(0, MOST_LISTED).sort((a, b) => a[1] - b[1]);
    const buttons = longest.map(([, start, length]) => {
      const button = element("button", `${formatTime(length)} at ${formatTime(start, start / 1000)}`);
      button.addEventListener("click", () => zoom(start - 2 * length, start + 3 * length));
      return button;
    });
    const count = `${found.length.toLocaleString("en")} ${noun}${found.length > 1 ? "s" : ""}`;
    return [
      element("p", element("b", title), `: ${count} in the timeline.`),
      ...source.map(text => element("div", element("code", text))),
      element("p", found.length > MOST_LISTED ? "The longest: " : "", ...buttons),
    ];
  }

  function choose(rows) {
    state.chosen = new Set(rows);
    for (const line of document.querySelectorAll(".mb-profile [data-rows]")) {
      const isChosen = line.dataset.rows.split(" ").every(row => state.chosen.has(+row));
      line.querySelector("button").setAttribute("aria-pressed", isChosen);
    }
    byId("chosen").replaceChildren(...describeChosen());
    draw();
  }

  function sliceAt(x, y) {
    const lane = data.lanes[Math.floor((y - AXIS) / STEP) - data.devices.length];
    const distance = ([, start, length]) => Math.max(toX(start) - x, x - toX(start + length), 0);
    return lane?.slices.filter(each => distance(each) < 4).sort((a, b) => distance(a) - distance(b))[0];
  }

  canvas.addEventListener("pointerdown", event => {
    state.dragged = [event.offsetX, event.offsetX];
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", event => {
    if (state.dragged) {
      state.dragged[1] = event.offsetX;
      draw();
    } else {
      const slice = sliceAt(event.offsetX, event.offsetY), row = data.rows[slice?.[0]];
      canvas.title = slice ? `${row.title}, ${row.place}, ${formatTime(slice[2])}` : "";
    }
  });
  canvas.addEventListener("pointerup", event => {
    if (!state.dragged) return;
    const [left, right] = [state.dragged[0], event.offsetX].sort((a, b) => a - b);
    state.dragged = null;
    if (right - left > 5) zoom(toTime(left), toTime(right));
    else choose(sliceAt(left, event.offsetY)?.slice(0, 1) ?? []);
  });
  canvas.addEventListener("pointercancel", () => { state.dragged = null; draw(); });
  canvas.addEventListener("wheel", event => {
    if (!(event.ctrlKey || event.metaKey)) return;  // as a pinch on a touchpad has too
    event.preventDefault();
    zoomBy(event.deltaY > 0 ? 1.25 : 0.8, toTime(event.offsetX));
  }, {passive: false});

  const actions = {
    in: () => zoomBy(0.5), out: () => zoomBy(2), all: () => zoom(0, data.length),
    earlier: () => move(-0.4), later: () => move(0.4),
  };
  for (const [id, action] of Object.entries(actions)) byId(id).addEventListener("click", action);
  canvas.addEventListener("keydown", event => {
    const action = actions[{"+": "in", "=": "in", "-": "out", "0": "all", ArrowLeft: "earlier", ArrowRight: "later"}[event.key]];
    if (action && !(event.ctrlKey || event.metaKey || event.altKey)) {
      event.preventDefault();
      action();
    }
  });

  for (const line of document.querySelectorAll(".mb-profile [data-rows]")) {
    line.addEventListener("click", () => {
      const wasChosen = line.querySelector("button").getAttribute("aria-pressed") === "true";
      choose(wasChosen ? [] : line.dataset.rows.split(" ").map(Number));
      if (!wasChosen) document.getElementById("timeline").scrollIntoView({block: "nearest"});
    });
  }
  byId("legend").append(...[["share of the time that is busy", BUSY], ...KINDS].map(([name, colour]) => {
    const swatch = Object.assign(element("i"), {className: "swatch"});
    swatch.style.background = colour;
    return element("li", swatch, name);
  }));
  addEventListener("resize", draw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
  draw();
  return {data, state, toX, barTop};
})();
