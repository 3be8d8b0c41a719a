// The banner that shows the player's quest.

import { element, setText } from "./dom.js";

const WORDS = {
  searching: () => "Trying out what can be done from here…",
  nothing: () => "Nothing seems within reach from here. Move on or reset, and ask again.",
  open: (quest) => quest.text,
  won: (quest) => `Done! +${quest.worth} points`,
  lost: () => "Missed. The next will be easier.",
};

/** `quest` is the server's, and missing if it has none for this guest. */
export function showQuest(quest) {
  element("quest").hidden = !quest;
  element("goal").hidden = !(quest?.state in WORDS);
  if (element("goal").hidden) return;
  const isOpen = quest.state === "open";
  const text = WORDS[quest.state](quest);
  element("goal").dataset.state = quest.state;
  setText("goal-text", text);
  element("goal-progress").hidden = !isOpen;
  element("goal-progress").value = quest.progress ?? 0;
  element("goal-figures").textContent = `${isOpen ? `now ${quest.value} · ${quest.seconds} s · ` : ""}${quest.points} points`;
}
