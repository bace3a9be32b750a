/** Children that are strings become text, so no plan or caption is ever read as markup. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function button(label, title, onclick) {
  return element("button", { type: "button", title, onclick }, label);
}

export function row(...children) {
  return element("div", { className: "steps-row" }, ...children);
}

/** A line for notes and errors, which takes no room while there are none. */
export function messageBox() {
  const box = element("div", { className: "steps-message", role: "status", hidden: true });
  const show = (lines, isError = false) => {
    box.textContent = lines.join("\n");
    box.hidden = !lines.length;
    box.classList.toggle("steps-error", isError);
  };
  return [box, show];
}
