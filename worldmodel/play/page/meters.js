// The live figures: frame rate, key-to-frame latency, the server's share of it, and the rates of skips and hits.

const WINDOW_MS = 2000;
const LATENCIES_KEPT = 9;
const FLAGS = { skipped: 1, guessed: 2 };

const median = (values) => [...values].sort((a, b) => a - b)[values.length >> 1];
const show = (id, value, digits) => (document.getElementById(id).textContent = value?.toFixed(digits) ?? "–");

export class Meters {
  #frames = [];
  #waiting = [];
  #latencies = [];

  constructor() {
    setInterval(() => this.#draw(), 250);
  }

  forgetLatencies() {
    this.#latencies = [];
  }

  inputSent(id, time) {
    this.#waiting.push({ id, time });
  }

  frameShown(inputId, stepMs, flags) {
    const now = performance.now();
    this.#frames.push({ now, stepMs, flags });
    while (this.#waiting[0]?.id <= inputId) this.#latencies.push(now - this.#waiting.shift().time);
    this.#latencies = this.#latencies.slice(-LATENCIES_KEPT);
  }

  #draw() {
    const frames = (this.#frames = this.#frames.filter(({ now }) => now > performance.now() - WINDOW_MS));
    show("fps", frames.length > 1 ? (1000 * (frames.length - 1)) / (frames.at(-1).now - frames[0].now) : 0, 1);
    show("latency", median(this.#latencies), 0);
    show("step", median(frames.map(({ stepMs }) => stepMs)), 1);
    for (const [id, flag] of Object.entries(FLAGS)) {
      show(id, (100 * frames.filter(({ flags }) => flags & flag).length) / Math.max(1, frames.length), 0);
    }
  }
}
