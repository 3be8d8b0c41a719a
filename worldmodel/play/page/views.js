// The players' views. One's own are large and the others' small, and a spectator has them all alike.

import { make } from "./dom.js";
import { colourOf, nameOf } from "./room.js";

const SMALL = 0.4;

export class Views {
  #screen;
  #figures = [];

  constructor(screen) {
    this.#screen = screen;
  }

  arrange({ width, height, players }, room, own) {
    // Kept through a reconnection, so that the last picture stays up.
    const canvas = this.#figures[0]?.firstChild;
    if (this.#figures.length !== players || canvas.width !== width || canvas.height !== height) {
      const figure = () => make("figure", {}, make("canvas", { width, height }), make("figcaption", {}));
      this.#figures = Array.from({ length: players }, figure);
      this.#screen.replaceChildren(...this.#figures);
    }
    const sizes = this.#figures.map((_, number) => (!own.length || own.includes(number) ? 1 : SMALL));
    for (const [number, figure] of this.#figures.entries()) {
      figure.querySelector("figcaption").textContent = nameOf(room.seats[number], number, room.agent ? "Agent" : undefined);
      figure.classList.toggle("small", sizes[number] < 1);
      set(figure, { size: sizes[number], seat: colourOf(number) });
    }
    set(this.#screen, { aspect: width / height, count: players, own: own.length || players, span: sizes.reduce((a, b) => a + b) });
  }

  /** The rows that each device decodes, over every view. With no `layout`, they are taken away. */
  showStrips(layout) {
    for (const figure of this.#figures) {
      for (const old of figure.querySelectorAll(".strip")) old.remove();
      for (const [device, [top, bottom]] of (layout?.strips ?? []).entries()) {
        const words = `${device ? "" : `${layout.text} · `}device ${device}: rows ${top} to ${bottom - 1}`;
        const strip = figure.appendChild(make("div", { className: "strip", textContent: words }));
        const share = (rows) => `${(100 * rows) / figure.firstChild.height}%`;
        Object.assign(strip.style, { top: share(top), height: share(bottom - top) });
        set(strip, { seat: colourOf(device) });
      }
    }
  }

  /** `picture` has all the views, side by side. */
  draw(picture) {
    for (const [number, { firstChild: canvas }] of this.#figures.entries()) {
      canvas.getContext("2d").drawImage(picture, -number * canvas.width, 0);
    }
  }
}

function set({ style }, variables) {
  for (const [name, value] of Object.entries(variables)) style.setProperty(`--${name}`, value);
}
