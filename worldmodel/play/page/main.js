// Joins a room, sends the controls and draws the frames.

import { Connection, fetchRooms } from "./connection.js";
import { element, isTyping, setText } from "./dom.js";
import { Controls } from "./controls.js";
import { setUpEditor } from "./editor.js";
import { Keymap } from "./keymap.js";
import { chooseRoom } from "./lobby.js";
import { LocalConnection } from "./local.js";
import { Meters } from "./meters.js";
import { caption } from "./names.js";
import { setUpPrompts, showPrompts } from "./prompt.js";
import { showQuest } from "./quest.js";
import { colourOf, setAddress, setUpRoomBar, showRoom } from "./room.js";
import { clearTheView, setUpShell, showAbout, showModels } from "./shell.js";
import { showEvents, showVariables } from "./status.js";
import { Video } from "./video.js";
import { Views } from "./views.js";
import { isEditing, limitPast, setUpWorld } from "./world.js";

const SWITCHES = ["extrapolate", "speculate", "autopilot"];
const METERED = { skipped: "extrapolate", guessed: "speculate" };
// Each of the page's buttons has the first of these keys that the game leaves free.
const SHORTCUTS = {
  extrapolate: ["Digit8", "F8"],
  speculate: ["Digit9", "F9"],
  autopilot: ["Digit0", "F10"],
  rewind: ["KeyB", "F7"],
  mark: ["KeyM", "F6"],
  quest: ["KeyG", "F3"],
  pause: ["KeyP", "F2", "Pause"],
  reset: ["KeyR", "F4", "Backspace"],
};
const ERROR_MS = 4000;
const REWIND_SECONDS = 3;

const screen = element("screen");
const meters = new Meters();
const keymap = new Keymap();
const views = new Views(screen);
const video = new Video();
const isLocal = document.body.dataset.source === "browser";
const connection = isLocal ? new LocalConnection() : new Connection();
let hello;
let spec;
let frame;
let seats = [];
let room;
let error = "";
let errorTimer;
let drawing = Promise.resolve();
let inputId = 0;
let paused = false;
let switches = {};

// A hidden tab costs the server nothing.
const isStill = () => paused || document.hidden || element("editor").open || isEditing();
const shortcutFor = (name) => SHORTCUTS[name].find((code) => !keymap.uses(code));

const send = (message) => connection.send(message);

const controls = new Controls(element("keys"), screen, keymap, (held, time, hand) => {
  if (isStill() || !(hand in seats)) return;
  if (Object.keys(held).length) clearTheView();
  if (send({ type: "input", id: ++inputId, seat: seats[hand], frame, controls: held })) meters.inputSent(inputId, time);
});

function showNotice() {
  const others = room?.seats.some((seat, number) => seat?.state === "playing" && !seats.includes(number));
  const asPlayer = paused && (others ? "You are paused, and the game goes on" : "Paused");
  const asSpectator = room && !others && "The world stands still until a person plays";
  element("notice").textContent = error || (seats.length ? asPlayer : asSpectator) || "";
}

function showError(text) {
  error = text;
  clearTimeout(errorTimer);
  errorTimer = setTimeout(() => connection.isOpen && error && showError(""), ERROR_MS);
  showNotice();
}

function setPaused(value) {
  paused = value;
  element("pause").querySelector("span").textContent = paused ? "Resume" : "Pause";
  send({ type: "pause", paused: isStill() });
  showNotice();
  controls.repeat();
}

// A switch that the server doesn't offer is not among them.
function setSwitches(values) {
  switches = values;
  for (const name of SWITCHES) {
    element(name).hidden = !(name in switches);
    element(name).disabled = !seats.length;
    element(name).setAttribute("aria-checked", Boolean(switches[name]));
  }
  for (const [meter, name] of Object.entries(METERED)) element(meter).parentElement.hidden = !(name in switches);
}

function flip(name) {
  if (!(name in switches)) return;
  setSwitches({ ...switches, [name]: !switches[name] });
  meters.forgetLatencies();
  send({ type: "switches", extrapolate: false, speculate: false, ...switches });
}

function reset() {
  send({ type: "reset" });
  controls.begin();
  setPaused(false);
}

async function draw(given) {
  const picture = await createImageBitmap(given.jpeg ?? given.picture);
  views.draw(picture);
  video.keep(picture, given.jpeg, spec.fps);
  picture.close();
  screen.dataset.frame = frame = given.number;
  meters.frameShown(given.inputId, given.ms, given.flags);
}

function onRoom(news, isHello) {
  const hasMoved = isHello || String(news.seats) !== String(seats);
  // A switch that was just flipped must not be put back by news of something else.
  const hasSwitched = JSON.stringify(news.room.switches) !== JSON.stringify(room?.switches);
  ({ seats, room } = news);
  document.body.classList.toggle("watching", !seats.length);
  for (const name of ["pause", "reset", "rewind", "mark", "edit", "change"]) element(name).disabled = !seats.length;
  setSwitches(isHello || hasSwitched ? room.switches : switches);
  views.arrange(spec, room, seats);
  showRoom(room, seats);
  if (hasMoved) {
    controls.begin(spec.fps);
    keymap.open(spec.controls, seats.length > 1 ? 2 : 1);
    for (const [hand, seat] of seats.entries()) element("keys").style.setProperty(`--hand${hand}`, colourOf(seat));
    setPaused(paused);
  }
  showNotice();
}

connection.onFrame = (data) => {
  // Pictures decode in the background, and must still be drawn in order.
  drawing = drawing
    .then(() => draw(data))
    .catch(console.error)
    .then(() => send({ type: "shown" }));
};
connection.onError = showError;
connection.onRoom = (news) => {
  if (news.type === "hello") {
    [hello, spec, frame, error] = [news, news.spec, undefined, ""];
    showAbout(news);
    setAddress(news.address);
    document.body.classList.remove("waiting");
    document.body.classList.toggle("together", spec.players > 1);
    document.body.classList.toggle("recording", Boolean(news.recording));
    showPrompts(news.prompts);
    limitPast(news.past_seconds);
    if (news.world_lost) showError("This room had closed, so this is a new world");
    if (news.recording) screen.setAttribute("aria-label", "The real game, which is being recorded");
  }
  showQuest(news.quest);
  showVariables(hello, news);
  showEvents(news);
  // News of a quest comes often, and must not replace a button under the pointer.
  const isAsItWas = JSON.stringify([news.seats, news.room]) === JSON.stringify([seats, room]);
  if (news.type === "hello" || !isAsItWas) onRoom(news, news.type === "hello");
};

setUpShell((isOn) => views.showStrips(isOn ? hello.layout : undefined));
setUpRoomBar(connection);
setUpEditor(keymap);
setUpPrompts(connection);
setUpWorld(
  connection,
  () => {
    controls.releaseAll();
    setPaused(paused);
  },
  showError,
);
keymap.addEventListener("change", () => {
  for (const name in SHORTCUTS) element(name).querySelector("kbd").textContent = caption(shortcutFor(name) ?? "");
  document.body.classList.toggle("mouse", keymap.usesMouse);
  const keys = matchMedia("(pointer: coarse)").matches ? "Touch the buttons" : "Press the keys that are shown";
  setText("intro-keys", `${keys} below to play. A gamepad works too.`);
});
element("change").addEventListener("click", () => {
  controls.releaseAll();
  element("editor").showModal();
  setPaused(paused);
});
element("editor").addEventListener("close", () => setPaused(paused));
element("pause").addEventListener("click", () => setPaused(!paused));
element("quest").addEventListener("click", () => {
  if (element("quest").hidden) return;
  send({ type: "quest" });
  setPaused(false);
});
element("reset").addEventListener("click", reset);
element("rewind").addEventListener("click", () => send({ type: "rewind", seconds: REWIND_SECONDS }));
element("mark").addEventListener("click", async () => showError((await connection.post("feedback")) || "Marked. Thank you."));
for (const name of SWITCHES) element(name).addEventListener("click", () => flip(name));
document.addEventListener("visibilitychange", () => setPaused(paused));
document.addEventListener("pointerlockchange", () => {
  document.body.classList.toggle("locked", Boolean(document.pointerLockElement));
});
addEventListener("keydown", (event) => {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || !seats.length) return;
  if (document.querySelector("dialog[open]") || isTyping(event)) return;
  const isEscape = event.code === "Escape" && !keymap.uses("Escape");
  const name = isEscape ? "pause" : Object.keys(SHORTCUTS).find((name) => shortcutFor(name) === event.code);
  if (name) element(name).click();
});
if (isLocal) connection.open();
else {
  const game = await fetchRooms(showError);
  showError("");
  showModels(game);
  connection.open(await chooseRoom(game));
}
