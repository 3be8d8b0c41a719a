// The dialog in which the player changes the keys.

import { element } from "./dom.js";

export function setUpEditor(keymap) {
  const dialog = element("editor");
  const buttons = new Map();
  let waiting;

  function show() {
    for (const [binding, button] of buttons) {
      button.textContent = binding === waiting ? "Press a key" : keymap.caption(binding);
      button.classList.toggle("waiting", binding === waiting);
    }
  }

  function choose(code) {
    const binding = waiting;
    waiting = undefined;
    if (code) keymap.assign(binding, code);
    show();
  }

  function row(binding) {
    const label = document.createElement("label");
    const whose = keymap.hands > 1 ? `${binding.hand + 1}: ` : "";
    label.appendChild(document.createElement("span")).textContent = whose + binding.label;
    const button = label.appendChild(document.createElement("button"));
    button.type = "button";
    buttons.set(binding, button);
    let wasChosen = false;
    button.addEventListener("pointerdown", (event) => {
      wasChosen = binding === waiting && event.pointerType === "mouse";
      if (wasChosen) choose(`Mouse${event.button}`);
    });
    button.addEventListener("click", (event) => {
      if (wasChosen && event.detail) return;
      waiting = binding;
      show();
    });
    return label;
  }

  keymap.addEventListener("change", () => {
    if (!buttons.has(keymap.bindings[0])) {
      buttons.clear();
      element("rows").replaceChildren(...keymap.bindings.map(row));
    }
    element("mouse").hidden = !keymap.usesMouse;
    element("speed").value = Math.log2(keymap.mouse.speed);
    element("inverted").checked = keymap.mouse.inverted;
    show();
  });
  dialog.addEventListener("keydown", (event) => {
    if (!waiting || event.repeat) return;
    event.preventDefault();
    // Or Space would press the button again as it comes up.
    dialog.addEventListener("keyup", (release) => release.preventDefault(), { once: true });
    choose(event.code === "Escape" || event.metaKey ? undefined : event.code);
  });
  dialog.addEventListener("close", () => choose());
  dialog.addEventListener("contextmenu", (event) => event.preventDefault());
  element("speed").addEventListener("input", ({ target }) => keymap.setMouse({ speed: 2 ** target.value }));
  element("inverted").addEventListener("input", ({ target }) => keymap.setMouse({ inverted: target.checked }));
  element("defaults").addEventListener("click", () => keymap.reset());
}
