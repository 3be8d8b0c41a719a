// The box in which a player describes the world, and the menu of ideas. Only the box ever takes the game's keys.

import { element, make, setText } from "./dom.js";

const REPLY_MS = 6000;
const [form, words, menu] = ["prompt", "words", "menu"].map(element);
let say;
let timer;

/** `offer` is the server's: nothing, or its stored prompts, whether it takes any others, and what it knows. */
export function showPrompts(offer) {
  form.hidden = !offer;
  if (!offer) return;
  const idea = (text) => make("button", { type: "button", textContent: text, onclick: () => say(text) });
  element("ideas").replaceChildren(...offer.menu.map(idea));
  words.placeholder = offer.menu.length ? `Say what to change, such as “${offer.menu[0]}”` : "Say what to change";
  setText("known", offer.known ?? "");
  words.hidden = element("say").hidden = !offer.free_text;
}

export function setUpPrompts(connection) {
  say = async (text) => {
    let understood = "";
    menu.open = false;
    const refusal = await connection.post("prompt", text, {}, (headers) => (understood = headers.get("Understood")));
    setText("reply", refusal || `Understood: ${decodeURIComponent(understood ?? "")}`);
    clearTimeout(timer);
    timer = setTimeout(() => setText("reply", ""), REPLY_MS * (refusal ? 3 : 1));
    // The keys go back to the game.
    if (!refusal) document.activeElement.blur();
  };
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    say(words.value);
  });
  words.addEventListener("keydown", ({ code }) => code === "Escape" && words.blur());
}
