// What surrounds the game: the introduction, the drawer, the choice of model and full screen.

import { linkTo } from "./connection.js";
import { element, make, setText } from "./dom.js";

const NARROW = matchMedia("(max-width: 1000px), (max-height: 500px)");
const PHONE_ON_ITS_SIDE = matchMedia("(pointer: coarse) and (orientation: landscape)");
let hasIntroduced = false;

export function describe({ name, weights, recording }) {
  if (recording) return "This is the real game. What you play is recorded, for a model to learn from.";
  const where = document.body.dataset.source === "browser" ? "in your browser" : "as you play";
  return `No game is running. A neural network of ${(weights / 1e6).toFixed(1)} million weights learned ${name || "it"} by watching, and draws every frame ${where}.`;
}

export function showModels({ name, models = [] }) {
  document.title = name ? `${name} · worldmodel` : "worldmodel";
  element("models").hidden = models.length < 2;
  setText("model", name ?? "");
  // The fragment carries the token along.
  const link = ({ name, path }) => make("a", { textContent: name, href: path + new URL(linkTo()).hash });
  element("model-list").replaceChildren(...models.map((each) => make("li", {}, link(each))));
}

export function showAbout(hello) {
  const { layout, rollback_frames: frames, goal, gallery } = hello;
  showModels(hello);
  setText("intro-goal", goal ?? "");
  setText("intro-what", describe(hello));
  if (!hasIntroduced) element("intro").hidden = false;
  hasIntroduced = true;
  element("gallery").hidden = !gallery;
  const late = frames ? ` An input that arrives late goes back up to ${frames} frames.` : "";
  setText("layout", layout?.devices ? `${layout.text} on ${layout.devices} × ${layout.platform}.${late}` : (layout?.text ?? ""));
}

export function setUpShell(onStrips) {
  const toggle = (id, attribute, onChange) =>
    element(id).addEventListener("click", () => {
      const isOn = element(id).getAttribute(attribute) !== "true";
      element(id).setAttribute(attribute, isOn);
      onChange(isOn);
    });
  toggle("more", "aria-expanded", (isOpen) => (element("drawer").hidden = !isOpen));
  toggle("strips", "aria-checked", onStrips);
  element("help").addEventListener("click", () => (element("intro").hidden = !element("intro").hidden));
  element("full").hidden = !document.fullscreenEnabled;
  element("full").addEventListener("click", () =>
    document.fullscreenElement ? document.exitFullscreen() : document.documentElement.requestFullscreen(),
  );
  document.addEventListener("fullscreenchange", () => document.body.classList.toggle("full", Boolean(document.fullscreenElement)));

  // On a small screen the picture needs their room.
  for (const [id, screen] of Object.entries({ prompt: PHONE_ON_ITS_SIDE, tools: NARROW, seating: NARROW })) {
    const [group, home, next] = [element(id), element(id).parentNode, element(id).nextSibling];
    const spill = () => (screen.matches ? element("spill").append(group) : home.insertBefore(group, next));
    screen.addEventListener("change", spill);
    spill();
  }

  // What a pointer has pressed must not keep the keys, or Space and Enter would press it again.
  let byPointer = false;
  const letGo = () => byPointer && document.activeElement.matches(":is(button, summary, a):not(dialog *)") && document.activeElement.blur();
  addEventListener("pointerdown", () => (byPointer = true), { capture: true });
  addEventListener("keydown", ({ code }) => code === "Tab" && (byPointer = false), { capture: true });
  addEventListener("click", ({ target }) => {
    // A spectator has no key that would clear it.
    if (target.closest("#screen, #intro, #quest, #prompt")) element("intro").hidden = true;
    closeMenus(target);
    letGo();
  });
  addEventListener("close", letGo, { capture: true });
}

function closeMenus(unlessAround) {
  for (const menu of document.querySelectorAll("details[open]")) menu.open = menu.contains(unlessAround ?? null);
}

/** Play has begun, or goes on. */
export function clearTheView() {
  element("intro").hidden = true;
  closeMenus();
}
