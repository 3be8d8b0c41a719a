// Keyboard, touch and gamepad, merged into one set of held controls and shown on the on-screen keys.

import { bindingsFor } from "./bindings.js";

const DEAD_ZONE = 0.4;

export class Controls {
  #bindings = [];
  #keys = new Set();
  #pointers = new Map();
  #focused = true;
  #reported = "{}";
  #panel;
  #onChange;

  /** `onChange` gets the controls that are not at rest, by name, and the time of the event that changed them. */
  constructor(panel, onChange) {
    this.#panel = panel;
    this.#onChange = onChange;
    addEventListener("keydown", (event) => {
      // The browser's shortcuts stay the browser's, and macOS sends no keyup for a key pressed with Command.
      if (event.ctrlKey || event.metaKey || event.altKey) return;
      if (!this.#bindings.some(({ keys }) => keys.includes(event.code))) return;
      event.preventDefault();
      this.#keys.add(event.code);
      this.#update(event.timeStamp);
    });
    addEventListener("keyup", (event) => {
      if (this.#keys.delete(event.code)) event.preventDefault();
      this.#update(event.timeStamp);
    });
    for (const type of ["pointerup", "pointercancel"]) {
      addEventListener(type, (event) => {
        this.#pointers.delete(event.pointerId);
        this.#update(event.timeStamp);
      });
    }
    // A key that is let go while the page has no focus is never reported.
    addEventListener("blur", () => {
      this.#focused = false;
      this.#keys.clear();
      this.#pointers.clear();
      this.#update(performance.now());
    });
    addEventListener("focus", () => (this.#focused = true));
    panel.addEventListener("contextmenu", (event) => event.preventDefault());
    const pollGamepads = (time) => {
      this.#update(time);
      requestAnimationFrame(pollGamepads);
    };
    requestAnimationFrame(pollGamepads);
  }

  /** Draws the keys for a game's controls. */
  bind(controls) {
    this.#bindings = bindingsFor(controls);
    const pad = document.createElement("div");
    this.#panel.replaceChildren(pad);
    for (const binding of this.#bindings) {
      const button = (binding.button = document.createElement("button"));
      button.tabIndex = -1;
      button.dataset.control = binding.control;
      button.appendChild(document.createElement("kbd")).textContent = binding.caption;
      button.appendChild(document.createElement("small")).textContent = binding.label;
      button.addEventListener("pointerdown", (event) => {
        this.#pointers.set(event.pointerId, binding);
        this.#update(event.timeStamp);
      });
      if (binding.cell) button.style.gridArea = binding.cell.join(" / ");
      (binding.cell ? pad : this.#panel).append(button);
    }
    this.repeat();
  }

  /** Reports what is held once more, for a server that has let everything go. */
  repeat() {
    this.#reported = "{}";
  }

  #update(time) {
    const gamepads = this.#focused ? [...(navigator.getGamepads?.() ?? [])].filter(Boolean) : [];
    const touched = new Set(this.#pointers.values());
    const held = this.#bindings.filter((binding) => {
      const { keys, buttons, axis } = binding;
      const onGamepad = (gamepad) =>
        buttons.some((index) => gamepad.buttons[index]?.pressed) ||
        (axis && gamepad.axes[axis[0]] * axis[1] > DEAD_ZONE);
      const isHeld = keys.some((code) => this.#keys.has(code)) || touched.has(binding) || gamepads.some(onGamepad);
      return binding.button.classList.toggle("held", isHeld);
    });
    const controls = Object.fromEntries(held.map(({ control, value }) => [control, value]));
    if (JSON.stringify(controls) === this.#reported) return;
    this.#reported = JSON.stringify(controls);
    this.#onChange(controls, time);
  }
}
