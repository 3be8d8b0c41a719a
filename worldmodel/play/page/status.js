// The game's variables, its countdown and result, and what the other players have done.

import { element, make, setText } from "./dom.js";
import { colourOf, nameOf } from "./room.js";

const EVENT_MS = 5000;
const BANNERED = ["countdown", "has_won", "has_lost"];

let shownAs;
let lastEvent;

/** `variables` has a list for each, by player. */
export function showVariables({ spec, shown = [] }, { variables = {}, seats, room }) {
  const own = seats[0] ?? 0;
  const details = (name) => spec.variables.find((each) => each.name === name);
  const chip = (name, seat) => {
    const [value, isFlag] = [variables[name][seat], details(name).kind === "flag"];
    const figure = make("b", { textContent: isFlag ? (value ? "●" : "○") : value });
    if (spec.players > 1) figure.style.color = colourOf(seat);
    return figure;
  };
  const names = shown.filter((name) => name in variables && !BANNERED.includes(name));
  const whose = seats.length ? seats : room.seats.map((_, seat) => seat);
  if (shownAs !== (shownAs = JSON.stringify([names.map((name) => variables[name]), whose]))) {
    const row = (name) => make("li", {}, name.replaceAll("_", " "), ...whose.map((seat) => chip(name, seat)));
    element("variables").replaceChildren(...names.map(row));
  }

  const winner = variables.has_won?.findIndex(Boolean) ?? -1;
  setText("countdown", variables.countdown?.[own] > 0 ? `Starts in ${variables.countdown[own]}` : "");
  let banner = "";
  if (winner >= 0 && seats.length === 1 && variables.has_won[own]) banner = "You win!";
  else if (winner >= 0) banner = `${nameOf(room.seats[winner], winner, room.agent ? "The agent" : "Nobody")} wins`;
  else if (variables.has_lost?.[own] || variables.lives?.[own] === 0) banner = "Game over";
  setText("banner", banner);
}

export function showEvents({ type, events = [], seats }) {
  // Those before one's arrival are no news.
  const fresh = type === "hello" ? [] : events.filter(({ id }) => id > lastEvent);
  lastEvent = events.at(-1)?.id ?? 0;
  for (const { seat, name, text } of fresh.filter(({ seat }) => !seats.includes(seat))) {
    const who = seat === null ? [] : [make("bdi", { textContent: nameOf({ name }, seat) }), " "];
    const line = element("events").appendChild(make("li", {}, ...who, text));
    if (seat !== null) line.style.setProperty("--seat", colourOf(seat));
    setTimeout(() => line.remove(), EVENT_MS);
  }
  while (element("events").children.length > 3) element("events").firstChild.remove();
}
