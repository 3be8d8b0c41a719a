// A room of one, off the page's thread. It answers the socket's own messages, so the page is the server's page.

import { Runner } from "./runner.js";

const PAST_SECONDS = 30;
// A device is too slow if it makes less than this share of the game's frames, for this many seconds on end.
const SLOW_SHARE = 0.8;
const SLOW_SECONDS = 4;
const KEPT_WORLDS = 4;
const STORE_MS = 500;

const runner = new Runner();
const changes = [];
let [spec, start, state, values, tab, told] = [];
let [frame, inputId, paused, autopilot, seats, inputs, past] = [0, 0, false, false, [0], [], []];
let storedAt = -Infinity;

const { port1, port2 } = new MessageChannel();
const random = (count) => crypto.getRandomValues(new Int32Array(count));

/** A timer would take 4 ms even when a frame is late. A message lets the inputs in at once. */
function sleep(ms) {
  return new Promise((resolve) => {
    if (ms > 0) return setTimeout(resolve, ms);
    port1.onmessage = resolve;
    port2.postMessage(0);
  });
}

/** As the server's: a tap counts once, and movements add up. */
class Inputs {
  #held = {};
  #pressed = {};
  #moved = {};

  hold(controls) {
    for (const { name, rest } of spec.controls) {
      if (name in controls && controls[name] !== this.#held[name]) this.#pressed[name] = controls[name];
      this.#moved[name] = (this.#moved[name] ?? 0) + (controls[name] ?? rest) - rest;
    }
    this.#held = controls;
  }

  take() {
    const value = ({ name, kind, rest }) =>
      kind === "movement" ? rest + (this.#moved[name] ?? 0) : (this.#held[name] ?? this.#pressed[name] ?? rest);
    const action = spec.controls.map(value);
    [this.#pressed, this.#moved] = [{}, {}];
    return action;
  }
}

const release = () => (inputs = Array.from({ length: spec.players }, () => new Inputs()));

/** The few newest worlds, by tab. Without storage, nothing is kept. */
async function stored(use) {
  const done = (request) => new Promise((resolve, reject) => Object.assign(request, { onsuccess: () => resolve(request.result), onerror: reject }));
  try {
    const opening = indexedDB.open(`worldmodel ${new URL("..", import.meta.url).pathname}`);
    opening.onupgradeneeded = () => opening.result.createObjectStore("worlds");
    const database = await done(opening);
    const worlds = database.transaction("worlds", "readwrite").objectStore("worlds");
    database.close();
    return await use(worlds, done);
  } catch {}
}

async function remembered(worlds, done) {
  const [tabs, kept] = [await done(worlds.getAllKeys()), await done(worlds.getAll())];
  const newest = kept.map((world, at) => [world, tabs[at]]).sort(([a], [b]) => b.time - a.time);
  for (const [, old] of newest.slice(KEPT_WORLDS)) worlds.delete(old);
  return newest.find(([{ version }, its]) => its === tab && version === runner.site.version)?.[0];
}

/** With a seed, it is the very world of `engine.reset`. Otherwise it has random numbers of its own. */
async function restart(seed) {
  // With the network gone, the last start serves again.
  start = await runner.start(seed ?? Math.abs(random(1)[0])).catch((error) => start ?? Promise.reject(error));
  state = seed === undefined ? { ...start, "state.keys": { ...start["state.keys"], data: random(2) } } : start;
}

function news(type, more) {
  const seat = (_, number) => (seats.includes(number) ? { name: "", state: paused ? "paused" : "playing" } : null);
  const switches = runner.hasAgent ? { autopilot } : {};
  const room = { id: "", seats: Array.from({ length: spec.players }, seat), agent: runner.hasAgent, spectators: 0, switches };
  const all = values ? spec.variables : [];
  const named = all.map(({ name }, at) => [name, room.seats.map((_, player) => values[player * all.length + at])]);
  const variables = Object.fromEntries(named.filter((_, at) => ["count", "flag"].includes(all[at].kind)));
  const view = { room, seats, variables };
  if (told !== (told = JSON.stringify(view)) || more) postMessage({ type, ...view, ...more });
}

/** All the views, side by side. */
function pictureOf(frames) {
  const { width, height, players } = spec;
  const picture = new ImageData(players * width, height);
  const pixels = new Uint32Array(picture.data.buffer);
  for (let line = 0, from = 0; line < players * height; line++) {
    const first = ((line % height) * players + Math.floor(line / height)) * width;
    for (let at = first; at < first + width; at++, from += 3) {
      pixels[at] = 0xff000000 | (frames[from + 2] << 16) | (frames[from + 1] << 8) | frames[from];
    }
  }
  return picture;
}

async function step() {
  const [began, id, action] = [performance.now(), inputId, inputs.map((each) => each.take())];
  for (const [seat, own] of action.entries()) {
    const isIdle = autopilot && own.every((value, at) => value === spec.controls[at].rest);
    if (runner.hasAgent && (isIdle || !seats.includes(seat))) action[seat] = await runner.suggest(state, seat);
  }
  const results = await runner.step(state, action);
  ({ state, values } = results);
  const picture = pictureOf(results.frames);
  postMessage({ type: "frame", number: frame++, inputId: id, ms: performance.now() - began, flags: 0, picture }, [picture.data.buffer]);
  news("room");
  if (frame % Math.ceil(spec.fps) === 1 || spec.fps <= 1) past = [...past.slice(-PAST_SECONDS), state];
  // By the clock, since a second of the game takes a slow device many.
  if (began > storedAt + STORE_MS) {
    storedAt = began;
    stored((worlds) => worlds.put({ state, frame, version: runner.site.version, time: Date.now() }, tab));
  }
}

async function play() {
  let [due, times, hasWarned] = [performance.now(), [], false];
  for (;;) {
    const isChanged = changes.length > 0;
    while (changes.length) await changes.shift()();
    const began = performance.now();
    if (!paused || isChanged) {
      await step();
      times = [...times.slice(1 - Math.ceil(SLOW_SECONDS * spec.fps * SLOW_SHARE)), performance.now() - began];
      const total = times.reduce((a, b) => a + b);
      const fps = (1000 * times.length) / total;
      if (!hasWarned && total > 1000 * SLOW_SECONDS && times.length > 2 && fps < SLOW_SHARE * spec.fps) {
        hasWarned = true;
        postMessage({ type: "error", message: `This device is too slow: it makes ${fps.toFixed(1)} of the game's ${spec.fps} frames a second.` });
      }
    }
    // A late frame makes the game slower for a moment, and is not made up for by a burst.
    due = Math.max(due + 1000 / spec.fps, performance.now() - 1000 / spec.fps);
    await sleep(due - performance.now());
  }
}

async function open({ asked, ...given }) {
  tab = given.tab ?? 0;
  const onProgress = (arrived, wanted) => {
    const message = arrived < wanted ? `Loading the model: ${arrived.toFixed(1)} of ${wanted.toFixed(1)} MB` : "Starting…";
    if (!state) postMessage({ type: "loading", share: arrived / wanted, message });
  };
  await runner.load(onProgress, asked.engine);
  ({ spec } = runner.site);
  const seed = /^\d+$/.test(asked.seed) ? Number(asked.seed) : undefined;
  if (seed >= runner.site.starts) throw new Error(`This site has the worlds of seeds 0 to ${runner.site.starts - 1}.`);
  const kept = seed === undefined && (await stored(remembered));
  await restart(seed);
  if (kept) ({ state, frame } = kept);
  release();
  const layout = { text: `In this browser, on ${runner.way === "wasm" ? "one WebAssembly thread" : "WebGPU"}.` };
  const menu = Object.keys(runner.site.menu);
  news("hello", { ...runner.site, layout, past_seconds: PAST_SECONDS, prompts: menu.length ? { menu, free_text: false } : undefined });
  await play();
}

const HANDLERS = {
  open: (message) => open(message).catch((error) => postMessage({ type: "error", hasFailed: true, message: `The model can't be run here. ${error.message ?? error}` })),
  input({ id, seat = 0, controls }) {
    inputId = id;
    inputs[seat].hold(controls);
  },
  pause(message) {
    paused = message.paused;
    release();
  },
  sit(message) {
    seats = message.seats.toSorted();
    release();
  },
  switches: (message) => (autopilot = Boolean(message.autopilot)),
  reset: () => changes.push(() => restart()),
  prompt: ({ number }) => changes.push(async () => (state = await runner.prompt(state, number))),
  rewind: ({ seconds }) =>
    changes.push(() => {
      past = past.slice(0, Math.max(1, past.length - Math.round(seconds)));
      state = past.at(-1) ?? state;
    }),
};

onmessage = ({ data }) => {
  HANDLERS[data.type]?.(data);
  if (state && data.type !== "shown") news("room");
};
