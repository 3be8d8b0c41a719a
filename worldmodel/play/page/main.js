// Connects to the server, sends the controls and draws the frames.

import { Controls } from "./controls.js";
import { Meters } from "./meters.js";

const HEADER_BYTES = 16;
const SWITCH_KEYS = { extrapolate: "Digit8", speculate: "Digit9" };
const RECONNECT_MS = 1500;

const element = (id) => document.getElementById(id);
const screen = element("screen");
const meters = new Meters();
let socket;
let inputId = 0;
let paused = false;
let switches = {};

function send(message) {
  const isOpen = socket?.readyState === WebSocket.OPEN;
  if (isOpen) socket.send(JSON.stringify(message));
  return isOpen;
}

const controls = new Controls(element("keys"), (held, time) => {
  if (!paused && send({ type: "input", id: ++inputId, controls: held })) meters.inputSent(inputId, time);
});

function setPaused(value) {
  paused = value;
  element("pause").querySelector("span").textContent = paused ? "Resume" : "Pause";
  // A hidden tab costs the server nothing.
  if (send({ type: "pause", paused: paused || document.hidden })) element("notice").textContent = paused ? "Paused" : "";
  controls.repeat();
}

// A switch that the server doesn't offer is not among them.
function setSwitches(values) {
  switches = values;
  for (const name in SWITCH_KEYS) {
    element(name).disabled = !(name in switches);
    element(name).setAttribute("aria-checked", Boolean(switches[name]));
  }
}

function flip(name) {
  if (!(name in switches)) return;
  setSwitches({ ...switches, [name]: !switches[name] });
  meters.forgetLatencies();
  send({ type: "switches", extrapolate: false, speculate: false, ...switches });
}

function reset() {
  send({ type: "reset" });
  setPaused(false);
}

async function draw(buffer) {
  const header = new DataView(buffer);
  const picture = await createImageBitmap(new Blob([buffer.slice(HEADER_BYTES)], { type: "image/jpeg" }));
  screen.getContext("2d").drawImage(picture, 0, 0);
  picture.close();
  screen.dataset.frame = header.getUint32(0, true);
  meters.frameShown(header.getUint32(4, true), header.getFloat32(8, true), header.getUint32(12, true));
  send({ type: "shown" });
}

function connect() {
  let drawing = Promise.resolve();
  let refusal = "";
  socket = new WebSocket(new URL("play", location.href).href.replace(/^http/, "ws"));
  socket.binaryType = "arraybuffer";
  socket.onmessage = ({ data }) => {
    // Pictures decode in the background, and must still be drawn in order.
    if (typeof data !== "string") return void (drawing = drawing.then(() => draw(data)).catch(console.error));
    const { type, spec, switches, message } = JSON.parse(data);
    if (type === "error") element("notice").textContent = refusal = message;
    if (type !== "hello") return;
    screen.width = spec.width * spec.players;
    screen.height = spec.height;
    screen.style.setProperty("--aspect", screen.width / screen.height);
    controls.bind(spec.controls);
    setSwitches(switches);
    setPaused(paused);
  };
  socket.onclose = () => {
    element("notice").textContent = refusal || "The server is gone. Trying again…";
    setTimeout(connect, RECONNECT_MS);
  };
}

element("pause").addEventListener("click", () => setPaused(!paused));
element("reset").addEventListener("click", reset);
for (const name in SWITCH_KEYS) element(name).addEventListener("click", () => flip(name));
document.addEventListener("visibilitychange", () => setPaused(paused));
addEventListener("keydown", (event) => {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.code === "KeyP" || event.code === "Escape") setPaused(!paused);
  if (event.code === "KeyR") reset();
  for (const name in SWITCH_KEYS) if (event.code === SWITCH_KEYS[name]) flip(name);
});
connect();
