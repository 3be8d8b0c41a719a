// The live figures: frame rate, key-to-frame latency and the server's time for a frame.

const WINDOW_MS = 2000;
const LATENCIES_KEPT = 9;

const median = (values) => [...values].sort((a, b) => a - b)[values.length >> 1];
const show = (id, value, digits) => (document.getElementById(id).textContent = value?.toFixed(digits) ?? "–");

export class Meters {
  #frames = [];
  #waiting = [];
  #latencies = [];

  constructor() {
    setInterval(() => this.#draw(), 250);
  }

  inputSent(id, time) {
    this.#waiting.push({ id, time });
  }

  frameShown(inputId, stepMs) {
    const now = performance.now();
    this.#frames.push({ now, stepMs });
    while (this.#waiting[0]?.id <= inputId) this.#latencies.push(now - this.#waiting.shift().time);
    this.#latencies = this.#latencies.slice(-LATENCIES_KEPT);
  }

  #draw() {
    const frames = (this.#frames = this.#frames.filter(({ now }) => now > performance.now() - WINDOW_MS));
    show("fps", frames.length > 1 ? (1000 * (frames.length - 1)) / (frames.at(-1).now - frames[0].now) : 0, 1);
    show("latency", median(this.#latencies), 0);
    show("step", median(frames.map(({ stepMs }) => stepMs)), 0);
  }
}
