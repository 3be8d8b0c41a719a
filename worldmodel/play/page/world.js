// The dialog that changes the world: going back, branching, and starting from or pasting a picture.

import { branchLink, newRoom } from "./connection.js";
import { element } from "./dom.js";

const dialog = element("world");
const secondsBack = () => Number(element("back").value);
const chosen = () => element("picture").files[0];
const showSeconds = () => (element("back-shown").textContent = `${secondsBack()} s`);

export function limitPast(seconds) {
  element("back").max = seconds;
  showSeconds();
}

/** `onChange` is told when the dialog opens or closes, and when a place for the picture is being chosen. */
export function setUpWorld(connection, onChange, onError) {
  const place = (isPlacing) => {
    document.body.classList.toggle("placing", isPlacing);
    onChange();
  };
  // Success has no message, and so clears the last one.
  const upload = async (where) => onError(await connection.post("picture", chosen(), where));
  const closing = (id, action) =>
    element(id).addEventListener("click", () => {
      action();
      dialog.close();
    });

  element("edit").addEventListener("click", () => {
    dialog.showModal();
    place(false);
  });
  dialog.addEventListener("close", onChange);
  element("back").addEventListener("input", showSeconds);
  element("picture").addEventListener("change", () => {
    element("start-from").disabled = element("paste").disabled = !chosen();
  });
  closing("go-back", () => connection.send({ type: "rewind", seconds: secondsBack() }));
  closing("branch", () => open(branchLink(newRoom(), connection.place.room, secondsBack()), "_blank", "noopener"));
  closing("start-from", () => upload({}));
  closing("paste", () => place(true));

  // On the way down, so that the click neither fires nor locks the pointer.
  const capture = (type, handler) =>
    addEventListener(type, (event) => isPlacing() && handler(event), { capture: true });
  for (const type of ["pointerdown", "mousedown"]) capture(type, (event) => event.stopPropagation());
  capture("click", async (event) => {
    const { target, clientX, clientY } = event;
    if (target.tagName === "CANVAS") {
      event.stopPropagation();
      const { left, top, width, height } = target.getBoundingClientRect();
      const player = [...document.querySelectorAll("#screen canvas")].indexOf(target);
      await upload({ x: ((clientX - left) / width) * target.width, y: ((clientY - top) / height) * target.height, player });
    }
    place(false);
  });
  capture("keydown", (event) => {
    event.stopPropagation();
    if (event.code === "Escape") place(false);
  });
}

const isPlacing = () => document.body.classList.contains("placing");
export const isEditing = () => dialog.open || isPlacing();
