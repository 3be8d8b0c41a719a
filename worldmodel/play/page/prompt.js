// The box in which a player describes the world, or the menu that takes its place.

const element = (id) => document.getElementById(id);
const [form, words, menu, reply] = ["prompt", "words", "menu", "reply"].map(element);

/** `offer` is the server's: nothing, or its stored prompts, whether it takes any others, and what it knows. */
export function showPrompts(offer) {
  form.hidden = !offer;
  if (!offer) return;
  const options = () => offer.menu.map((text) => new Option(text, text));
  element("stored").replaceChildren(...options());
  menu.replaceChildren(new Option("Choose a world…", ""), ...options());
  words.placeholder = offer.menu.length ? `Say what to change, such as “${offer.menu[0]}”` : "Say what to change";
  reply.textContent = offer.known;
  words.hidden = element("say").hidden = !offer.free_text;
  menu.hidden = offer.free_text;
}

export function setUpPrompts(connection) {
  async function say(text) {
    let understood = "";
    const refusal = await connection.post("prompt", text, {}, (headers) => (understood = headers.get("Understood")));
    reply.textContent = refusal || `Understood: ${decodeURIComponent(understood ?? "")}`;
    // The keys go back to the game.
    if (!refusal) document.activeElement.blur();
  }
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    say(words.value);
  });
  menu.addEventListener("change", () => {
    if (menu.value) say(menu.value);
    // So that the same one can be chosen again, once something else has changed the world.
    menu.value = "";
  });
}
