// In place of the socket, for a static site: a worker that runs the model in this browser.

import { remembered } from "./connection.js";
import { element } from "./dom.js";

export class LocalConnection {
  onFrame;
  onRoom;
  onError;
  place = {};
  isOpen = false;
  #worker;
  #menu = {};

  send(message) {
    if (this.isOpen) this.#worker.postMessage(message);
    return this.isOpen;
  }

  /** A site takes nothing but the prompts of its menu. */
  async post(route, text, where, onTaken) {
    this.send({ type: "prompt", number: Object.keys(this.#menu).indexOf(text) });
    onTaken(new Headers({ Understood: encodeURIComponent(this.#menu[text]) }));
    return "";
  }

  open() {
    this.onError("Loading the model…");
    this.#worker = new Worker(new URL("worker.js", import.meta.url), { type: "module" });
    this.#worker.onerror = ({ message }) => this.onError(`This browser can't run the model. ${message ?? ""}`);
    this.#worker.onmessage = ({ data }) => {
      if (data.type === "frame") return this.onFrame(data);
      element("loading").hidden = data.type !== "loading";
      if (data.type === "loading") element("loading").value = data.share;
      if (data.type === "hello") [this.isOpen, this.#menu] = [true, data.menu];
      // Or news of the other downloads would hide the reason.
      if (data.hasFailed) [this.isOpen, this.#worker.onmessage] = [false, null];
      if (data.message) this.onError(data.message);
      else this.onRoom(data);
    };
    // A reload goes on with this tab's world, and another tab has its own.
    const tab = remembered("sessionStorage", "tab") ?? remembered("sessionStorage", "tab", Math.random());
    this.#worker.postMessage({ type: "open", tab, asked: Object.fromEntries(new URLSearchParams(location.hash.slice(1))) });
  }
}
