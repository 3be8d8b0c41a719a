// Where a player chooses a room. A game for one needs no choosing.

import { branch, fetchRooms, invitation, linkTo, newRoom, remembered } from "./connection.js";
import { element, make } from "./dom.js";
import { seatChip } from "./room.js";
import { describe } from "./shell.js";

const REFRESH_MS = 2000;

/** Resolves to the place that a `Connection` opens. */
export async function chooseRoom(game) {
  if (branch.from) {
    history.replaceState(null, "", linkTo(invitation.room));
    return { room: invitation.room, name: remembered("localStorage", "name"), ...branch };
  }
  // A seat's link, a link for watching, or a reload, leads straight there.
  const known = invitation.key || invitation.seats ? { ...invitation } : remembered("sessionStorage", invitation.room);
  if (game.spec.players === 1) {
    // Not in the address, so that each new tab has a world of its own.
    const own = `world at ${location.pathname}`;
    const room = invitation.room ?? remembered("sessionStorage", own) ?? newRoom();
    if (!invitation.room) remembered("sessionStorage", own, room);
    return known ?? remembered("sessionStorage", room) ?? { room };
  }
  const place = known || (await ask(game));
  // The address is the link to share, and so never holds the seat's key.
  history.replaceState(null, "", linkTo(place.room));
  // Only a tab that has closed leaves its key, so a second tab is a second player.
  const forget = () => keyLeftIn(place.room) && remembered("localStorage", "left", null);
  forget();
  addEventListener("pageshow", forget);
  addEventListener("pagehide", () => {
    if (place.seats?.length) remembered("localStorage", "left", { room: place.room, key: place.key });
  });
  return place;
}

function keyLeftIn(room) {
  const left = remembered("localStorage", "left");
  return left?.room === room ? left.key : undefined;
}

async function ask(game) {
  const { spec, rooms } = game;
  const lobby = element("lobby");
  lobby.hidden = false;
  lobby.className = invitation.room ? "is-invited" : "is-hosting";
  if (invitation.room) element("welcome").textContent = "You are invited";
  element("about").textContent = `${game.goal ?? ""} ${spec.players} players share one world. ${describe(game)}`;
  element("name").value = remembered("localStorage", "name") ?? "";
  element("name").focus();

  let timer;
  const place = await new Promise((choose) => {
    const start = (seats) => choose({ room: newRoom(), listed: element("listed").checked, seats });
    lobby.addEventListener("submit", (event) => {
      event.preventDefault();
      if (invitation.room) choose({ room: invitation.room, key: keyLeftIn(invitation.room) });
      else start();
    });
    element("start-both").addEventListener("click", () => start([0, 1]));
    element("join-watching").addEventListener("click", () => choose({ room: invitation.room, seats: [] }));
    let shown;
    const list = (rooms) => {
      // Left alone if nothing has changed, so that no button vanishes under a finger.
      if (shown === (shown = JSON.stringify(rooms))) return;
      element("open-rooms").replaceChildren(...rooms.map((room) => row(room, choose)));
    };
    const refresh = async () => {
      list((await fetchRooms(() => {})).rooms);
      if (!lobby.hidden) timer = setTimeout(refresh, REFRESH_MS);
    };
    list(rooms);
    timer = setTimeout(refresh, REFRESH_MS);
  });
  clearTimeout(timer);
  lobby.hidden = true;
  document.activeElement.blur();
  remembered("localStorage", "name", element("name").value);
  return { ...place, name: element("name").value };
}

function row({ id, seats }, choose) {
  const key = keyLeftIn(id);
  const hasSeat = key || seats.includes(null);
  const button = make("button", { type: "button", textContent: hasSeat ? "Join" : "Watch" });
  button.addEventListener("click", () => choose({ room: id, key, seats: hasSeat ? undefined : [] }));
  return make("li", {}, make("ol", {}, ...seats.map(seatChip)), button);
}
