// The map and its time slider. docs/results.md describes map.json, from which it is drawn.

const STATES = [
  { name: "Out of range", color: "#7b8491", size: 5 },
  { name: "Attached", color: "#1f63b5", size: 5 },
  { name: "Downloading", color: "#17a05d", size: 9 },
  { name: "Uploading", color: "#d1224b", size: 9, symbol: "diamond" },
];
const FRAME_MILLISECONDS = 100;
const CIRCLE_CORNERS = 36;
const FIRST_VEHICLE_TRACE = 2;

const bytesOf = (base64) => Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
const wordsOf = (base64) => new Uint16Array(bytesOf(base64).buffer);
const plain = (name) => name.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

class RoadMap {
  constructor() {
    this.slider = make("input", { type: "range", id: "time", min: 0, step: 1, ariaLabel: "Simulated time" });
    this.button = make("button", { id: "play", onclick: () => this.play(!this.playing) }, "Play");
    this.clock = make("output", { id: "clock" });
    const frame = frameFor("map");
    this.plot = frame.firstChild;
    this.element = make("div", {}, make("div", { className: "player" }, this.button, this.slider, this.clock), frame);
    // In seconds, since the frames of a run in progress are spaced anew at each update.
    this.chosen = null;
    this.slider.oninput = () => {
      this.play(false);
      this.go(this.slider.valueAsNumber);
    };
  }

  show(map, isFinal) {
    const isSamePlace = `${this.map?.box}` === `${map.box}`;
    const { frames, box } = (this.map = map);
    this.points = { vehicle: wordsOf(frames.vehicle), xy: wordsOf(frames.xy), state: bytesOf(frames.state) };
    this.states = STATES.map((_, state) => state).filter((state) => state < 2 || map.transfers);
    this.slider.max = frames.seconds.length - 1;
    this.following ??= !isFinal;
    const at = this.chosen !== null ? this.nearest(this.chosen) : this.following ? +this.slider.max : this.busiest();
    this.mark(at);
    const size = Math.max(box[2] - box[0], box[3] - box[1]);
    const edge = Math.min(map.range ?? 0, size / 5) + size / 50;
    const [width, height] = [box[2] - box[0] + 2 * edge, box[3] - box[1] + 2 * edge];
    this.plot.style.height = `clamp(19rem, (min(100vw, 72rem) - 6rem) * ${height / width} + 9rem, 44rem)`;
    const axis = (text, low, high) => ({ title: { text }, range: [low - edge, high + edge], showgrid: false, zeroline: false });
    const vehicles = this.vehicles(at).map((own, n) => {
      const { name, ...marker } = STATES[this.states[n]];
      return { ...own, name, marker, mode: "markers", hoverinfo: "text" };
    });
    const layout = {
      xaxis: axis("x (m)", box[0], box[2]),
      yaxis: { ...axis("y (m)", box[1], box[3]), scaleanchor: "x" },
      legend: { orientation: "h", x: 0, y: 1.01, yanchor: "bottom" },
    };
    // Plotly forgets the reader's zoom on axes that share a scale, unless it gets their layout back.
    draw(this.plot, [this.coverage(), this.roads(), ...vehicles, this.rsus()], isSamePlace ? this.plot.layout : layout);
  }

  metres(words, at, axis) {
    const { box } = this.map;
    return box[axis] + (words[2 * at + axis] / 65535) * (box[axis + 2] - box[axis]);
  }

  roads() {
    const ends = wordsOf(this.map.roads), x = [], y = [];
    for (let at = 0; at < ends.length / 2; at += 2) {
      x.push(this.metres(ends, at, 0), this.metres(ends, at + 1, 0), null);
      y.push(this.metres(ends, at, 1), this.metres(ends, at + 1, 1), null);
    }
    return { x, y, name: "Roads", mode: "lines", line: { color: "#bcc2ca", width: 1.2 }, hoverinfo: "skip" };
  }

  coverage() {
    const { range, rsus } = this.map, x = [], y = [];
    for (const [east, north] of range === null ? [] : rsus.xy) {
      for (let corner = 0; corner <= CIRCLE_CORNERS; corner++) {
        x.push(east + range * Math.cos((2 * Math.PI * corner) / CIRCLE_CORNERS));
        y.push(north + range * Math.sin((2 * Math.PI * corner) / CIRCLE_CORNERS));
      }
      x.push(null);
      y.push(null);
    }
    return { x, y, name: "Coverage", mode: "none", fill: "toself", fillcolor: "rgba(217,103,11,.12)", hoverinfo: "skip" };
  }

  rsus() {
    const { names, xy, notes } = this.map.rsus;
    return {
      x: xy.map((site) => site[0]),
      y: xy.map((site) => site[1]),
      text: names.map((name, at) => plain(name) + notes[at]),
      name: "RSUs",
      mode: "markers",
      marker: { color: "#d9670b", size: 12, symbol: "triangle-up", line: { color: "#fff", width: 1 } },
      hoverinfo: "text",
    };
  }

  vehicles(frame) {
    const { first, names } = this.map.frames, { vehicle, xy, state } = this.points;
    // A gap keeps a state in the legend while no vehicle is in it.
    const traces = this.states.map(() => ({ x: [null], y: [null], text: [""] }));
    for (let at = first[frame]; at < first[frame + 1]; at++) {
      const own = traces[state[at]];
      own.x.push(this.metres(xy, at, 0));
      own.y.push(this.metres(xy, at, 1));
      own.text.push(plain(names[vehicle[at]]));
    }
    return traces;
  }

  nearest(seconds) {
    const gaps = this.map.frames.seconds.map((own) => Math.abs(own - seconds));
    return gaps.indexOf(Math.min(...gaps));
  }

  // A trace often starts with empty roads, so the page opens where there is most to see.
  busiest() {
    const { first, seconds } = this.map.frames;
    const weigh = (sum, state) => sum + (state < 2 ? 1 : 10);
    const scores = seconds.map((_, at) => this.points.state.subarray(first[at], first[at + 1]).reduce(weigh, 0));
    return scores.indexOf(Math.max(...scores));
  }

  mark(frame) {
    const { seconds } = this.map.frames, digits = seconds.at(-1) < 10 ? 2 : seconds.at(-1) < 600 ? 1 : 0;
    this.slider.value = frame;
    this.clock.value = this.slider.ariaValueText = `${seconds[frame].toFixed(digits)} s`;
  }

  go(frame) {
    this.following = frame === +this.slider.max;
    this.chosen = this.following ? null : this.map.frames.seconds[frame];
    this.mark(frame);
    const data = this.vehicles(frame), traces = data.map((_, n) => FIRST_VEHICLE_TRACE + n);
    // Unlike restyling, this leaves the roads as they are drawn. It is refused when a later frame overtakes it.
    const atOnce = { mode: "immediate", frame: { duration: 0, redraw: false }, transition: { duration: 0 } };
    Plotly.animate(this.plot, { data, traces }, atOnce).catch(() => {});
  }

  play(on) {
    clearTimeout(this.timer);
    this.playing = on;
    this.button.textContent = on ? "Pause" : "Play";
    const step = (frame) => {
      this.go(frame);
      if (this.following) return this.play(false);
      this.timer = setTimeout(() => step(Math.min(this.slider.valueAsNumber + 1, this.slider.max)), FRAME_MILLISECONDS);
    };
    // From the start, unless the reader has chosen a moment.
    if (on) step(this.chosen === null ? 0 : this.slider.valueAsNumber);
  }
}
