// The bar that shows who has which seat, and the links to the room.

import { linkTo } from "./connection.js";
import { element, make, setText } from "./dom.js";

const STATES = { paused: "paused", dropped: "reconnecting" };
const REACH = {
  local: "These links work on this machine only, as in another window. For other machines, serve with --host 0.0.0.0.",
  shared: "Other machines can open these links, if they can reach",
};

let sit;
let pair;
let address;

/** The server's, for other machines. It is empty if they can't reach it, or if this page came by such a one. */
export const setAddress = (given) => (address = given);

export const colourOf = (number) => `var(--seat${number % 4})`;
export const nameOf = (seat, number, free = "Free seat") => (seat ? seat.name || `Player ${number + 1}` : free);

export function seatChip(seat, number) {
  const name = make("bdi", { textContent: nameOf(seat, number) });
  const chip = make("li", { className: `seat ${seat?.state ?? "free"}` }, name);
  if (seat?.state in STATES) chip.append(make("small", { textContent: STATES[seat.state] }));
  chip.style.setProperty("--seat", colourOf(number));
  return chip;
}

export function showRoom({ seats, spectators, agent }, own) {
  const chips = seats.map(seatChip);
  for (const [number, chip] of chips.entries()) {
    if (own.includes(number)) chip.firstChild.after(make("small", { textContent: "(you)" }));
    if (seats[number]) continue;
    if (agent) chip.append(make("small", { textContent: "the agent plays" }));
    chip.append(make("button", { type: "button", textContent: "Sit here", onclick: () => sit([number]) }));
  }
  element("seats").replaceChildren(...chips);
  element("spectators").textContent = spectators ? `${spectators} watching` : "";
  pair = own.length > 1 ? own.slice(0, 1) : [...own, seats.indexOf(null)];
  element("both").hidden = !own.length || pair.includes(-1);
  element("both").textContent = own.length > 1 ? "One on this keyboard" : "Two on this keyboard";
  element("watch").hidden = !own.length;
}

export function setUpRoomBar(connection) {
  sit = (seats) => connection.send({ type: "sit", seats });
  element("both").addEventListener("click", () => sit(pair));
  element("watch").addEventListener("click", () => sit([]));
  element("leave").addEventListener("click", () => {
    sit((connection.place.seats = []));
    location.assign(linkTo());
  });
  element("invite").addEventListener("click", () => {
    const { room, key } = connection.place;
    const links = { "room-link": linkTo(room), "watch-link": linkTo(room, "", { watch: 1 }), "seat-link": linkTo(room, key) };
    for (const [id, link] of Object.entries(links)) element(id).value = Object.assign(new URL(link), address && { hostname: address });
    const isLocal = !address && /^(127\.[\d.]+|localhost|\[::1\])$/.test(location.hostname);
    element("reach").classList.toggle("local", isLocal);
    setText("reach", isLocal ? REACH.local : `${REACH.shared} ${address || location.hostname}.`);
    for (const button of element("links").querySelectorAll("label button")) button.textContent = "Copy";
    element("links").showModal();
  });
  for (const input of element("links").querySelectorAll("input")) {
    input.nextElementSibling.addEventListener("click", ({ target }) => {
      input.select();
      // navigator.clipboard is missing without TLS, as on a home network.
      if (document.execCommand("copy")) target.textContent = "Copied";
    });
  }
}
