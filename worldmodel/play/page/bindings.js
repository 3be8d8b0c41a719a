// Gives every control of a game its keys and its gamepad inputs.

import { habitFor, keyNamed, motionFor, plain, stays } from "./names.js";

// A choice with more values is stepped through with two keys.
const MOST_CHOICES = 20;
// The page's own shortcuts come last.
const SPARE_KEYS = ["space", ..."jkluiozxcvbnmfghtyqewasd12345670,./;'[]-=\\`89rp"].map(keyNamed);
// For axes whose names say nothing, as an axis of the gamepad and the keys of its low and high end.
const SPARE_AXES = [
  [[0, 1], "KeyA", "KeyD"],
  [[1, -1], "KeyS", "KeyW"],
  [[2, 1], "ArrowLeft", "ArrowRight"],
  [[3, -1], "ArrowDown", "ArrowUp"],
];
const SPARE_BUTTONS = [0, 1, 2, 3, 4, 5, 6, 7];
const ARROWS = { KeyW: "ArrowUp", KeyA: "ArrowLeft", KeyS: "ArrowDown", KeyD: "ArrowRight" };
const RIGHT_HAND_KEYS = ["Enter", "ShiftRight", ...[..."./,;'[]lkjio"].map(keyNamed)];
// Rows and columns of the pad on the screen.
const CELLS = {
  ...{ KeyQ: [1, 1], KeyW: [1, 2], KeyE: [1, 3], KeyA: [2, 1], KeyS: [2, 2], KeyD: [2, 3] },
  ...{ ArrowUp: [1, 2], ArrowLeft: [2, 1], ArrowDown: [2, 2], ArrowRight: [2, 3] },
};

/**
 * One binding for each way that a control can leave its rest. While held it gives the control `value`, unless it
 * `stays`, when a press sets that value or takes a `step`. `end` is 0 or 1 for the two ends of an axis.
 */
function waysOf(control) {
  const { kind, low, high, rest } = control;
  const name = plain(control.name);
  const ends = (way) => [0, 1].map((end) => ({ end, suffix: end ? " +" : " −", ...way(end) }));
  if (kind === "movement") return ends((end) => ({ value: end ? 1 : -1, motion: motionFor(name) }));
  if (kind === "choice" && high - low >= MOST_CHOICES) return ends((end) => ({ stays: true, step: end ? 1 : -1 }));
  // A choice with one step either way is played as a stick is, and one with two values as a button.
  const isSmall = rest - low <= 1 && high - rest <= 1;
  if (kind === "choice" && (stays(name) || !isSmall)) {
    const values = Array.from({ length: high - low + 1 }, (_, index) => low + index);
    // A first slot that is numbered 0 is still under the key 1.
    const digit = (value) => keyNamed(String(value + (stays(name) && low === 0)));
    return values
      .filter((value) => stays(name) || value !== rest)
      .map((value) => ({ value, suffix: ` ${value}`, stays: stays(name), digit: digit(value) }));
  }
  if (low < rest && rest < high) return ends((end) => ({ value: end ? high : low }));
  return [{ value: rest === low ? high : low, suffix: "", ownKey: keyNamed(name) }];
}

export function bindingsFor(controls) {
  const bindings = controls.flatMap((control) =>
    waysOf(control).map((way) => {
      const { keys, others, buttons = [], axis, side } = habitFor(plain(control.name), way.end);
      const label = control.name.replaceAll("_", " ") + (("end" in way && side) || way.suffix);
      const id = JSON.stringify([control.name, way.suffix]);
      return { ...way, control, id, label, hand: 0, keys: [], habit: { keys, others }, buttons, axis };
    }),
  );
  assignKeys(bindings);
  assignGamepad(bindings);
  return placed(bindings);
}

/** For two players at one keyboard. The first keeps the mouse and gives up the arrows, which the second gets. */
export function sharedBindings(controls) {
  const [first, second] = [0, 1].map(() => bindingsFor(structuredClone(controls)));
  for (const each of first) each.keys = each.keys.filter((code) => !code.startsWith("Arrow"));
  const taken = new Set(first.flatMap(({ keys }) => keys));
  const take = (codes) => {
    const free = codes.find((code) => code && !taken.has(code));
    return free ? taken.add(free) && [free] : [];
  };
  for (const each of second) {
    const keys = take(each.keys.map((code) => (code.startsWith("Arrow") ? code : ARROWS[code])));
    Object.assign(each, { keys, hand: 1, id: each.id + 2, motion: undefined });
  }
  for (const each of second) if (!each.keys.length) each.keys = take(RIGHT_HAND_KEYS);
  for (const each of [...first, ...second]) if (!each.keys.length && !each.motion) each.keys = take(SPARE_KEYS);
  return [...placed(first), ...placed(second)];
}

function placed(bindings) {
  const cells = new Set();
  for (const binding of bindings) {
    const cell = binding.keys.map((code) => CELLS[code]?.join(" / ")).find(Boolean);
    binding.cell = cells.has(cell) || binding.motion ? undefined : cell;
    cells.add(binding.cell);
  }
  return bindings;
}

/** The surest claims come first, and nothing gets a second key until all have had the chance of one. */
function assignKeys(bindings) {
  const taken = new Set(bindings.some(({ motion }) => motion === "x") ? [] : ["Mouse0", "Mouse2"]);
  const give = (binding, code) => code && taken.add(code) && binding.keys.push(code);
  const free = (codes) => codes.filter((code) => code && !taken.has(code));
  const without = () => bindings.filter(({ keys, motion }) => !keys.length && !motion);

  const named = new Set();
  for (const each of bindings) if (!named.has(each.ownKey)) named.add(each.ownKey) && give(each, each.ownKey);
  // left and right name the arrows, and usually mean A and D too.
  for (const each of bindings) if (each.ownKey?.startsWith("Arrow")) give(each, free(each.habit.keys)[0]);
  for (const each of without()) give(each, free([each.digit, ...each.habit.keys])[0]);
  for (const each of without()) give(each, free(each.habit.others)[0]);
  for (const low of without().filter(({ end }) => end === 0)) {
    const [axis, ...keys] = SPARE_AXES.find(([, ...keys]) => free(keys).length === 2) ?? [];
    if (!axis) break;
    for (const each of bindings.filter(({ control }) => control === low.control)) {
      give(each, keys[each.end]);
      each.axis ??= [axis[0], each.end ? axis[1] : -axis[1]];
    }
  }
  for (const each of bindings) for (const code of free(each.habit.keys)) give(each, code);
  for (const each of without()) give(each, free(SPARE_KEYS)[0]);
  for (const { keys } of bindings) keys.sort((a, b) => a.startsWith("Arrow") - b.startsWith("Arrow"));
}

function assignGamepad(bindings) {
  const named = (name) => bindings.find(({ control }) => plain(control.name) === name);
  // A game that strafes does so with the left stick, and turns with the right.
  for (const [side, sign] of Object.entries({ left: -1, right: 1 })) {
    if (named(side) && named(`strafe_${side}`)) named(side).axis = [2, sign];
  }
  for (const each of bindings) {
    if (each.motion && each.motion !== "wheel") each.axis = [each.motion === "x" ? 2 : 3, each.value];
  }
  // First choices first.
  const owners = new Map();
  for (const rank of [0, 1]) {
    for (const each of bindings) if (!owners.has(each.buttons[rank])) owners.set(each.buttons[rank], each);
  }
  const spare = SPARE_BUTTONS.filter((index) => !owners.has(index));
  for (const each of bindings) {
    each.buttons = each.buttons.filter((index) => owners.get(index) === each);
    if (!each.buttons.length && !each.axis) each.buttons = spare.splice(0, 1);
  }
}
