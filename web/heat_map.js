// A matrix as a grid of coloured cells, with a selection. Rows and columns count from 1.
import { element } from "./elements.js";

const FAINT = [236, 240, 243];
const FULL = [13, 94, 137];
const MOVES = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
const NUDGES = { "+": 0.05, "=": 0.05, "-": -0.05, PageUp: 0.25, PageDown: -0.25 };
const DRAG_START = 4;
const DRAG_PER_NOTCH = 6;
const NOTCH = 0.05;

const span = (from, to) => Array.from({ length: Math.abs(to - from) + 1 }, (_, at) => Math.min(from, to) + at);
const short = (weight) => String(Number(weight.toFixed(2))).replace(/^0\./, ".");

export class HeatMap {
  anchor = [2, 1];
  cursor = [2, 1];
  cells = [];

  /** `editor` has `weight(row, column)`, `set(weight, isFinal)`, `reset()`, `type(key)` and `refresh()`. */
  constructor(editor) {
    this.editor = editor;
    this.table = element("table", { role: "grid", ariaLabel: "Similarity" });
    this.element = element("div", { className: "steps-heat-map", tabIndex: 0 }, this.table);
    this.element.addEventListener("pointerdown", (event) => this.press(event));
    this.element.addEventListener("keydown", (event) => this.key(event));
  }

  /** The selected cells, less those where a step meets itself. */
  get selection() {
    const columns = span(this.anchor[1], this.cursor[1]);
    return span(this.anchor[0], this.cursor[0]).flatMap((row) =>
      columns.filter((column) => column !== row).map((column) => [row, column]),
    );
  }

  /** `steps` holds each step's caption and action. */
  setSteps(steps) {
    if (JSON.stringify(steps) === this.builtFor) return;
    this.builtFor = JSON.stringify(steps);
    const labels = steps.map(([caption, action], at) => [at + 1, caption || action]);
    const heading = (scope, number, label, ...children) =>
      element("th", { scope, title: `${number}. ${label}`, number }, element("b", {}, `${number}`), ...children);
    this.cells = labels.map(([row]) => labels.map(([column]) => element("td", { place: [row, column] })));
    const corner = element("th", {}, "takes from step →");
    this.table.replaceChildren(
      element("tr", {}, corner, ...labels.map((label) => heading("col", ...label))),
      ...labels.map((label, at) => element("tr", {}, heading("row", ...label, label[1]), ...this.cells[at])),
    );
    this.table.style.setProperty("--steps", steps.length);
    if (Math.max(...this.anchor, ...this.cursor) > steps.length) this.anchor = this.cursor = [2, 1];
  }

  paint(isEdited) {
    const selected = new Set(this.selection.map(String));
    for (const cell of this.cells.flat()) {
      const [row, column] = cell.place;
      const weight = row === column ? undefined : this.editor.weight(row, column);
      const marks = {
        "steps-own": row === column,
        "steps-dark": weight > 0.6,
        "steps-edited": isEdited(row, column),
        "steps-selected": selected.has(`${cell.place}`) || `${cell.place}` === `${this.cursor}`,
      };
      const className = Object.keys(marks).filter((mark) => marks[mark]).join(" ");
      // Of 4,096 cells, a drag changes one.
      if (cell.painted === `${weight} ${className}`) continue;
      cell.painted = `${weight} ${className}`;
      Object.assign(cell, { className, ariaSelected: marks["steps-selected"] });
      cell.textContent = weight === undefined ? "" : short(weight);
      const colour = FAINT.map((low, at) => Math.round(low + (FULL[at] - low) * weight));
      cell.style.backgroundColor = weight === undefined ? "" : `rgb(${colour})`;
    }
  }

  select(cursor, anchor = cursor) {
    Object.assign(this, { cursor, anchor });
    this.editor.refresh();
  }

  press(event) {
    const target = event.target.closest("td, th[scope]");
    if (!target || event.button) return;
    // A value that is being typed belongs to the old selection, and leaving its field sets it.
    this.element.focus({ preventScroll: true });
    const { place, scope, number } = target;
    const last = this.cells.length;
    if (scope === "row") return this.select([number, number === 1 ? 2 : 1], [number, last]);
    if (scope === "col") return this.select([number === 1 ? 2 : 1, number], [last, number]);
    if (event.shiftKey) return this.select(place, this.anchor);
    this.drag(event, target);
  }

  /** Dragging up or down changes the selection if it starts inside it, and else the cell alone. */
  drag(start, cell) {
    if (!this.selection.some((place) => `${place}` === `${cell.place}`)) this.select(cell.place);
    const first = this.editor.weight(...cell.place) ?? 0.5;
    let weight;
    cell.setPointerCapture(start.pointerId);
    cell.onpointermove = ({ clientY }) => {
      const rise = start.clientY - clientY;
      if (weight === undefined && Math.abs(rise) < DRAG_START) return;
      weight = Math.round(first / NOTCH + rise / DRAG_PER_NOTCH) * NOTCH;
      this.editor.set(weight, false);
    };
    cell.onlostpointercapture = () => {
      cell.onpointermove = cell.onlostpointercapture = null;
      if (weight === undefined) this.select(cell.place);
      else this.editor.set(weight);
    };
  }

  key(event) {
    const { key } = event;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (key in MOVES) this.move(MOVES[key], event.shiftKey);
    else if (key in NUDGES) this.editor.set((this.editor.weight(...this.cursor) ?? 0.5) + NUDGES[key]);
    else if (key === "Delete" || key === "Backspace") this.editor.reset();
    else if (/^(?:[\d.,]|Enter)$/.test(key)) this.editor.type(key);
    else return;
    // The canvas would take Delete for the node, and the arrows for moving it.
    event.preventDefault();
    event.stopPropagation();
  }

  move(by, extend) {
    const cursor = this.cursor.map((at, axis) => Math.min(Math.max(at + by[axis], 1), this.cells.length));
    this.select(cursor, extend ? this.anchor : cursor);
    // scrollIntoView would scroll the canvas too.
    const { element: view } = this;
    const cell = this.cells[cursor[0] - 1][cursor[1] - 1];
    const corner = this.table.rows[0].cells[0];
    const within = (now, start, size, covered, room) => Math.min(Math.max(now, start + size - room), start - covered);
    view.scrollLeft = within(view.scrollLeft, cell.offsetLeft, cell.offsetWidth, corner.offsetWidth, view.clientWidth);
    view.scrollTop = within(view.scrollTop, cell.offsetTop, cell.offsetHeight, corner.offsetHeight, view.clientHeight);
  }
}
