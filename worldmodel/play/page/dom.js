// Users' text only ever goes into textContent.

export const element = (id) => document.getElementById(id);

export function make(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Left alone if it is so already, or a screen reader would say it again. */
export function setText(id, text) {
  if (element(id).textContent !== text) element(id).textContent = text;
}

/** Whether a key is for a text box or a dialog, and so not for the game. */
export const isTyping = ({ target }) => Boolean(target.closest?.("dialog, input, #lobby"));
