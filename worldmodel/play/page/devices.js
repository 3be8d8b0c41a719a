// What the keyboard, the mouse, fingers and gamepads are doing.

import { isTyping } from "./dom.js";

const MODIFIERS = { ctrlKey: "Control", altKey: "Alt" };

export class Devices {
  /** Codes, in the order in which they went down. */
  keys = new Set();
  /** The binding under each pointer that came down on the screen's keys. It has none while between two. */
  touches = new Map();
  #moved = { x: 0, y: 0, wheel: 0 };
  #focused = true;
  #onChange;

  /** `onChange` gets the time of each press and release. */
  constructor(screen, keymap, onChange) {
    this.#onChange = onChange;
    const isLocked = () => document.pointerLockElement === screen;

    addEventListener("keydown", (event) => {
      // The browser's shortcuts stay the browser's, and macOS sends no keyup for a key pressed with Command.
      const isShortcut = ([flag, key]) => event[flag] && !keymap.uses(`${key}Left`) && !keymap.uses(`${key}Right`);
      if (event.metaKey || Object.entries(MODIFIERS).some(isShortcut) || isTyping(event)) return;
      if (!keymap.uses(event.code)) return;
      event.preventDefault();
      if (!event.repeat) this.#press(event.code, event);
    });
    addEventListener("keyup", (event) => this.#lift(event.code, event));
    // No page can keep Ctrl-W for itself, but it can have the browser ask first.
    addEventListener("beforeunload", (event) => {
      if (this.keys.has("ControlLeft") || this.keys.has("ControlRight")) event.preventDefault();
    });

    screen.addEventListener("pointerdown", ({ pointerType }) => {
      // A click that fires is kept from the browser, which would otherwise do this.
      document.activeElement.blur();
      // A browser refuses for a moment after Esc, and the next click asks again.
      if (pointerType === "mouse" && keymap.usesMouse && !isLocked()) screen.requestPointerLock()?.catch(() => {});
    });
    screen.addEventListener("mousedown", (event) => {
      if (keymap.uses(`Mouse${event.button}`) && (isLocked() || !keymap.usesMouse)) {
        event.preventDefault();
        this.#press(`Mouse${event.button}`, event);
      }
    });
    addEventListener("mouseup", (event) => this.#lift(`Mouse${event.button}`, event));
    screen.addEventListener("contextmenu", (event) => keymap.uses("Mouse2") && event.preventDefault());
    screen.addEventListener("pointermove", ({ pointerType, movementX, movementY }) => {
      if (!isLocked() && pointerType !== "touch") return;
      this.#moved.x += movementX;
      this.#moved.y += movementY;
    });
    screen.addEventListener("wheel", ({ deltaY }) => (this.#moved.wheel -= Math.sign(deltaY)), { passive: true });
    document.addEventListener("pointerlockchange", () => isLocked() || this.releaseAll());

    addEventListener("pointermove", (event) => this.touches.has(event.pointerId) && this.touch(event));
    for (const type of ["pointerup", "pointercancel"]) {
      addEventListener(type, (event) => this.touches.delete(event.pointerId) && onChange(event.timeStamp));
    }
    // A key that is let go while the page has no focus is never reported.
    addEventListener("blur", () => {
      this.#focused = false;
      this.releaseAll();
    });
    addEventListener("focus", () => (this.#focused = true));
  }

  get gamepads() {
    return this.#focused ? [...(navigator.getGamepads?.() ?? [])].filter(Boolean) : [];
  }

  releaseAll() {
    this.keys.clear();
    this.touches.clear();
    this.takeMotion();
    this.#onChange(performance.now());
  }

  /** By where it is now, since a finger's events go to the key on which it came down. */
  touch({ pointerId, clientX, clientY, timeStamp }) {
    this.touches.set(pointerId, document.elementFromPoint(clientX, clientY)?.closest("footer button")?.binding);
    this.#onChange(timeStamp);
  }

  /** Pixels and clicks of the wheel, since the last call. */
  takeMotion() {
    const moved = this.#moved;
    this.#moved = { x: 0, y: 0, wheel: 0 };
    return moved;
  }

  #press(code, event) {
    this.keys.add(code);
    this.#onChange(event.timeStamp);
  }

  #lift(code, event) {
    if (!this.keys.delete(code)) return;
    event.preventDefault();
    this.#onChange(event.timeStamp);
  }
}
