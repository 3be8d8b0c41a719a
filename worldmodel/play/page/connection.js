// The socket, which comes back by itself to the same room and the same seats, and the links that lead there.

const HEADER_BYTES = 16;
const RETRY_MS = 500;
const REFUSED_RETRY_MS = 2000;
const POLICY_VIOLATION = 1008;
const GONE = "The server is gone. Trying again…";

/** Secrets come after the #, which a browser sends nowhere. */
const fragment = new URLSearchParams(location.hash.slice(1));
const token = fragment.get("token") ?? "";
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const given = (fields) => new URLSearchParams(Object.entries(fields).filter(([, value]) => value));

export const invitation = { room: fragment.get("room"), key: fragment.get("seat"), ...(fragment.has("watch") && { seats: [] }) };
export const linkTo = (room, seat, more) => new URL("#" + given({ room, seat, ...more, token }), location.href).href;
export const branch = { from: fragment.get("from"), back: fragment.get("back") };
export const branchLink = (room, from, back) => linkTo(room, "", { from, back });
// The page names the room, so that a proxy can choose its server from the very first request.
export const newRoom = () =>
  Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");

// Another link, pasted into this tab, differs only after the #.
addEventListener("hashchange", () => location.reload());

/** Storage may be switched off. Then nothing is remembered. */
export function remembered(storage, name, value) {
  try {
    if (value !== undefined) window[storage].setItem(`worldmodel ${name}`, JSON.stringify(value));
    return JSON.parse(window[storage].getItem(`worldmodel ${name}`));
  } catch {
    return null;
  }
}

/** The game and its listed rooms, once the server gives them. Unlike a socket, this can tell why it won't. */
export async function fetchRooms(onError) {
  for (;;) {
    const answer = await fetch("rooms?" + given({ token })).catch(() => {});
    // A model that is still compiling says so too. A proxy answers with a page of its own.
    const isRefused = !answer?.ok && answer?.headers.get("Content-Type")?.startsWith("text/plain");
    const body = await (isRefused ? answer.text() : answer?.json())?.catch(() => {});
    if (answer?.ok && body) return body;
    onError(isRefused ? body : GONE);
    await sleep(isRefused ? REFUSED_RETRY_MS : RETRY_MS);
  }
}

function parsed(buffer) {
  const header = new DataView(buffer);
  const [number, inputId, flags] = [0, 4, 12].map((at) => header.getUint32(at, true));
  const jpeg = new Blob([buffer.slice(HEADER_BYTES)], { type: "image/jpeg" });
  return { number, inputId, ms: header.getFloat32(8, true), flags, jpeg };
}

export class Connection {
  onFrame;
  onRoom;
  onError;
  /** The room, the name, the seats and their key. */
  place;
  #socket;

  get isOpen() {
    return this.#socket?.readyState === WebSocket.OPEN;
  }

  send(message) {
    if (this.isOpen) this.#socket.send(JSON.stringify(message));
    return this.isOpen;
  }

  /** Resolves to the reason, if the picture was refused. */
  async post(route, body, where = {}, onTaken = () => {}) {
    const { room, key } = this.place;
    const query = new URLSearchParams([...given({ room, key, token }), ...Object.entries(where)]);
    const answer = await fetch(`${route}?${query}`, { method: "POST", body }).catch(() => {});
    if (answer?.ok) {
      onTaken(answer.headers);
      return "";
    }
    // A proxy answers with a page of its own.
    const isOurs = answer?.headers.get("Content-Type")?.startsWith("text/plain");
    return isOurs ? answer.text() : body instanceof Blob ? "The picture did not arrive. It may be too large." : "The server did not answer.";
  }

  open(place) {
    const { room, name, key, listed, seats, from, back } = (this.place = place);
    const query = given({ room, name, key, token, from, back, listed: listed && 1 });
    if (seats) query.set("seats", seats);
    let refusal = "";
    this.#socket = new WebSocket(new URL("play?" + query, location.href).href.replace(/^http/, "ws"));
    this.#socket.binaryType = "arraybuffer";
    this.#socket.onmessage = ({ data }) => {
      refusal = "";
      if (typeof data !== "string") return this.onFrame(parsed(data));
      const message = JSON.parse(data);
      if (message.type === "error") return this.onError((refusal = message.message));
      Object.assign(place, { key: message.key, seats: message.seats, from: null });
      remembered("sessionStorage", room, place);
      this.onRoom(message);
    };
    this.#socket.onclose = async ({ code }) => {
      this.onError(refusal || GONE);
      // At random, so that a restarted server doesn't get everyone at once.
      await sleep((code === POLICY_VIOLATION ? REFUSED_RETRY_MS : RETRY_MS) * (0.5 + Math.random()));
      await fetchRooms(this.onError);
      this.open(place);
    };
  }
}
