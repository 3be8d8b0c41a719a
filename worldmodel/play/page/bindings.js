// Which keys and gamepad inputs work which control.

// `keys` are KeyboardEvent codes, `buttons` and `axis` are of the standard gamepad, and `cell` is the row and
// column on the on-screen pad.
const KNOWN = {
  strafe_left: { keys: ["KeyQ"], axis: [0, -1], cell: [1, 1] },
  forward: { keys: ["KeyW", "ArrowUp"], buttons: [12], axis: [1, -1], cell: [1, 2] },
  strafe_right: { keys: ["KeyE"], axis: [0, 1], cell: [1, 3] },
  left: { keys: ["KeyA", "ArrowLeft"], buttons: [14], axis: [2, -1], cell: [2, 1] },
  back: { keys: ["KeyS", "ArrowDown"], buttons: [13], axis: [1, 1], cell: [2, 2] },
  right: { keys: ["KeyD", "ArrowRight"], buttons: [15], axis: [2, 1], cell: [2, 3] },
  fire: { keys: ["Space"], buttons: [0, 7] },
};
const SPARE_KEYS = [..."JKLUIOZXCVBNMFGHTY12345670"].map((key) => (/\d/.test(key) ? "Digit" : "Key") + key);
const ARROWS = { ArrowUp: "↑", ArrowDown: "↓", ArrowLeft: "←", ArrowRight: "→" };

/** One binding for each way that a control can leave its rest: one for a button, and two for a stick. */
export function bindingsFor(controls) {
  const spare = [...SPARE_KEYS];
  return controls.flatMap(({ name, low, high, rest }) => {
    const ends = [low, high].filter((end) => end !== rest);
    return ends.map((value) => {
      const isKnown = ends.length === 1 && Object.hasOwn(KNOWN, name);
      const inputs = isKnown ? KNOWN[name] : { keys: spare.splice(0, 1) };
      const sign = ends.length === 1 ? "" : value > rest ? " +" : " −";
      const caption = inputs.keys.map((code) => ARROWS[code] ?? code.replace(/^(Key|Digit)/, "")).join(" ");
      return { control: name, value, label: name.replaceAll("_", " ") + sign, caption, buttons: [], ...inputs };
    });
  });
}
