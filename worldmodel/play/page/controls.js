// Turns what the devices do into values of a game's controls, and shows it on the keys on the screen.

import { Devices } from "./devices.js";

const BUTTON_DEAD_ZONE = 0.4;
const STICK_DEAD_ZONE = 0.15;
// A movement is in pixels, unless its range is so narrow that it can't be. Then this many pixels cover that range.
const PIXELS_TO_REACH = 50;
// A key moves a mouse by this share of its range in each frame.
const KEY_SPEED = 0.2;
const MOST_LARGE_KEYS = 3;

const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

export class Controls {
  #keymap;
  #devices;
  #onChange;
  #fps = 1;
  #buttons = new Map();
  /** How far each held binding is pushed, in the order in which they went down. */
  #held = new Map();
  #chosen = new Map();
  #reported = [];
  #updated = 0;

  /** `onChange` gets the controls that are not at rest, by name, the time of the change, and whose they are. */
  constructor(panel, screen, keymap, onChange) {
    this.#keymap = keymap;
    this.#onChange = onChange;
    const update = (time) => this.#update(time);
    this.#devices = new Devices(screen, keymap, update);
    keymap.addEventListener("change", () => this.#draw(panel));
    panel.addEventListener("pointerdown", (event) => this.#devices.touch(event));
    panel.addEventListener("contextmenu", (event) => event.preventDefault());
    // The mouse is reported from here too, since it may move a thousand times a second.
    const poll = (time) => {
      update(time);
      requestAnimationFrame(poll);
    };
    requestAnimationFrame(poll);
  }

  /** For a new world. */
  begin(fps = this.#fps) {
    this.#fps = fps;
    this.#chosen.clear();
  }

  releaseAll() {
    this.#devices.releaseAll();
  }

  /** Reports what is held once more, for a server that has let everything go. */
  repeat() {
    this.#reported = [];
  }

  #draw(panel) {
    const div = (className) => Object.assign(document.createElement("div"), { className });
    const groups = [0, 1].slice(0, this.#keymap.hands).map((hand) => [`pad hand${hand}`, `others hand${hand}`].map(div));
    this.#buttons.clear();
    this.#held.clear();
    for (const binding of this.#keymap.bindings) {
      const button = document.createElement("button");
      button.tabIndex = -1;
      button.title = binding.label;
      button.dataset.control = binding.control.name;
      button.appendChild(document.createElement("kbd")).textContent = this.#keymap.caption(binding);
      button.appendChild(document.createElement("small")).textContent = binding.label;
      button.binding = binding;
      if (binding.cell) button.style.gridArea = button.dataset.cell = binding.cell;
      groups[binding.hand][binding.cell ? 0 : 1].append(button);
      this.#buttons.set(binding, button);
    }
    panel.classList.toggle("many", groups[0][1].children.length > MOST_LARGE_KEYS);
    panel.replaceChildren(...groups.flat());
  }

  /** From 0 to 1. Only a gamepad gives anything in between, and only to a stick or a movement. */
  #push(binding, gamepads) {
    const { keys, touches } = this.#devices;
    if (binding.keys.some((code) => keys.has(code)) || [...touches.values()].includes(binding)) return 1;
    const pushes = gamepads.flatMap(({ buttons, axes }) => [
      ...binding.buttons.map((index) => buttons[index]?.value || Number(buttons[index]?.pressed ?? 0)),
      binding.axis ? (axes[binding.axis[0]] ?? 0) * binding.axis[1] : 0,
    ]);
    const push = Math.max(0, ...pushes);
    if (!["stick", "movement"].includes(binding.control.kind)) return Number(push > BUTTON_DEAD_ZONE);
    return clamp((push - STICK_DEAD_ZONE) / (1 - STICK_DEAD_ZONE), 0, 1);
  }

  #update(time) {
    const frames = clamp(((time - this.#updated) / 1000) * this.#fps, 0, 2);
    this.#updated = Math.max(time, this.#updated);
    const [gamepads, motion, moves] = [this.#devices.gamepads, this.#devices.takeMotion(), new Map()];
    const { hands, bindings } = this.#keymap;
    for (const [binding, button] of this.#buttons) {
      const push = this.#push(binding, hands > 1 ? gamepads.slice(binding.hand, binding.hand + 1) : gamepads);
      const isNew = push && !this.#held.has(binding);
      if (push) this.#held.set(binding, push);
      else this.#held.delete(binding);
      if (isNew && binding.stays) this.#choose(binding);
      const moved = this.#distance(binding, push * (isNew ? 1 : frames), motion);
      if (moved) moves.set(binding.control, (moves.get(binding.control) ?? 0) + moved);
      const isChosen = binding.stays && binding.value === this.#choice(binding.control);
      button.classList.toggle("held", Boolean(push || moved || isChosen));
    }
    for (let hand = 0; hand < hands; hand++) {
      const isOwn = ([control]) => bindings.some((each) => each.control === control && each.hand === hand);
      const held = Object.fromEntries(this.#values().filter(isOwn).map(([{ name }, value]) => [name, value]));
      const moved = [...moves].filter(isOwn).map(([{ name, rest }, distance]) => [name, rest + distance]);
      if (JSON.stringify(held) === (this.#reported[hand] ?? "{}") && !moved.length) continue;
      this.#reported[hand] = JSON.stringify(held);
      this.#onChange({ ...held, ...Object.fromEntries(moved) }, time, hand);
    }
  }

  #choice(control) {
    return this.#chosen.get(control) ?? control.rest;
  }

  #choose({ control, value, step }) {
    this.#chosen.set(control, step ? clamp(this.#choice(control) + step, control.low, control.high) : value);
  }

  /** How far a movement has gone this binding's way, by the mouse and by `frames` of its key. */
  #distance({ control: { kind, low, high, rest }, value: sign, motion: source }, frames, motion) {
    if (kind !== "movement") return 0;
    const [reach, { speed, inverted }] = [Math.max(high - rest, rest - low), this.#keymap.mouse];
    const scale = source === "wheel" ? 1 : speed * Math.min(1, reach / PIXELS_TO_REACH);
    const moved = (motion[source] ?? 0) * scale * (source === "y" && inverted ? -1 : 1);
    return sign * (Math.max(0, sign * moved) + frames * KEY_SPEED * Math.min(reach, 2 * PIXELS_TO_REACH));
  }

  /** A stick's two keys cancel out, and of a choice's keys the last one wins. */
  #values() {
    const values = new Map(this.#chosen);
    for (const [{ control, value, stays }, push] of this.#held) {
      const { kind, low, high, rest } = control;
      if (kind === "movement" || stays) continue;
      const from = kind === "choice" ? rest : (values.get(control) ?? rest);
      values.set(control, clamp(from + push * (value - rest), low, high));
    }
    return [...values].filter(([{ rest }, value]) => value !== rest);
  }
}
