// The players' views. One's own are large and the others' small, and a spectator has them all alike.

import { colourOf, make, nameOf } from "./room.js";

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
      figure.lastChild.textContent = nameOf(room.seats[number], number, room.agent ? "Agent" : undefined);
      figure.classList.toggle("small", sizes[number] < 1);
      set(figure, { size: sizes[number], seat: colourOf(number) });
    }
    set(this.#screen, { aspect: width / height, count: players, span: sizes.reduce((a, b) => a + b) });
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
