// The page only shows what page.py has worked out. Steps are numbered from 1.
const byId = id => document.getElementById(id);
const { steps, tensors, views, layouts, legend } = JSON.parse(byId("data").textContent);
const picture = byId("picture"), narrow = matchMedia("(max-width: 700px)");
const LINE_HEIGHT = 17, CHARACTER_WIDTH = 8.45;  // of the picture's 14-pixel text
const SMALLEST_SCALE = 12 / 14, LARGEST_SCALE = 1.5, LISTED_AROUND = 150;

let current = 1;
let shown = null;  // the view in the picture
let scale = 1, chosenScale = null;  // null until the reader zooms
let mustFit = false;  // even if the text gets small
const unfolded = new Map();  // the reader's choices, by the kind of block

const clamp = (x, low, high) => Math.max(low, Math.min(high, x));

function add(parent, tag, className = "", text = "", attributes = {}) {
  const element = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  for (const [name, value] of Object.entries({ class: className, ...attributes })) {
    element.setAttribute(name, value);
  }
  element.textContent = text;
  return element;
}

function addButton(parent, text, action, className = "") {
  return Object.assign(add(parent, "button", className, text), { onclick: action });
}

// ---- Stepping

function show(number) {
  current = clamp(Math.round(number) || 1, 1, Math.max(1, steps.length));
  byId("slider").value = current;
  byId("previous").disabled = current <= 1;
  byId("next").disabled = current >= steps.length;
  if (steps.length) writeStep(steps[current - 1]);
  writeList();
  const trail = trailTo(current);
  writePath(trail);
  drawView(trail.at(-1).view);
}

function go(number) {
  show(number);
  remember();
}

// A notebook's frame has no address of its own, and must leave the notebook's history alone.
const hasAddress = location.protocol !== "about:";
const stepInAddress = () => Number(/^#step=(\d+)$/.exec(location.hash)?.[1] ?? 1);

// The browser reports our own change of address late, perhaps after the next step is shown.
let remembered = stepInAddress();

function remember() {
  if (hasAddress && stepInAddress() !== current) location.hash = `step=${remembered = current}`;
}

function writeStep({ title, lines, tensor, targets }) {
  byId("title").textContent = title;
  byId("lines").replaceChildren();
  const opens = { incoming: [tensor], to: [...targets] };
  const head = add(byId("lines"), "div", "head");
  let group;
  for (const [caption, text] of lines) {
    const parent = ["inside", "incoming"].includes(caption) ? head : byId("lines");
    if (!caption.startsWith(" ")) group = add(parent, "dl", caption);
    add(group, "dt", "", caption.trim());
    const line = add(group, "dd", caption.trim(), text), id = opens[caption]?.shift();
    if (id == null) continue;
    line.append("  ");
    addButton(line, "open", () => openTensor(id), "link").title = `Open ${tensors[id].label}`;
  }
  byId("step").scrollTop = 0;
}

function writeList() {
  const list = byId("list"), hadFocus = list.contains(document.activeElement);
  list.replaceChildren();
  if (list.hidden || !steps.length) return;
  const first = Math.max(1, current - LISTED_AROUND);
  const last = Math.min(steps.length, current + LISTED_AROUND);
  const entry = (number, text) => addButton(add(list, "li"), text, () => {
    if (narrow.matches && first <= number && number <= last) showList(false);
    go(number);
  }, number === current ? "current" : "");
  if (first > 1) entry(first - 1, "earlier steps…");
  for (let number = first; number <= last; number++) {
    const text = `${number}. ${steps[number - 1].title.replace(/.*?: /, "")}`;
    entry(number, text).title = text;
  }
  if (last < steps.length) entry(last + 1, "later steps…");
  const button = list.querySelector(".current");
  list.scrollTop = button.offsetTop - (list.clientHeight - button.offsetHeight) / 2;
  if (hadFocus) button.focus({ preventScroll: true });
}

function showList(on) {
  byId("list").hidden = !on;
  byId("show-list").setAttribute("aria-pressed", on);
  writeList();
}

// ---- Folding: a folded block has a view of its inside, and a loop has one for each turn

const holds = (part, number) => part.first <= number && number <= part.last;

function trailTo(number) {
  const trail = [{ view: views[0] }];
  for (;;) {
    const block = trail.at(-1).view.blocks.find(block => holds(block, number));
    if (!block?.views.length || !(unfolded.get(block.kind) ?? block.opens)) return trail;
    trail.push({ block, view: views[block.views.find(id => holds(views[id], number))] });
  }
}

function unfold(block) {
  unfolded.set(block.kind, true);
  go(holds(block, current) ? current : block.first);
}

function writePath(trail) {
  const path = byId("path");
  path.replaceChildren();
  trail.forEach(({ view }, level) => {
    const inner = trail[level + 1];
    if (!inner) return add(path, "b", "", view.title);
    addButton(path, view.title, () => {
      unfolded.set(inner.block.kind, false);
      show(current);
    }, "link").title = "Fold up to here";
    add(path, "span", "", "›");
  });
  const loop = trail.findLast(({ block }) => block?.trend);
  if (loop) writeTurns(path, loop.block, loop.view);
  const block = trail.at(-1).view.blocks.find(block => holds(block, current));
  Object.assign(byId("unfold"), { hidden: !block?.views.length, onclick: () => unfold(block) });
}

function writeTurns(path, loop, view) {
  const bars = add(path, "span", "", "", { id: "turns", title: "Click to go to a turn" });
  const count = loop.views.length, turn = loop.views.indexOf(views.indexOf(view));
  loop.trend.bars.forEach((height, at, all) => {
    const isCurrent = at === Math.floor(turn * all.length / count);
    add(bars, "span", isCurrent ? "current" : "").style.height = `${100 * height}%`;
  });
  bars.onclick = event => {
    const { left, width } = bars.getBoundingClientRect();
    const chosen = clamp(Math.floor((event.clientX - left) / width * count), 0, count - 1);
    go(views[loop.views[chosen]].first);
  };
  add(path, "span", "trend", `|grad| ${loop.trend.text}`);
}

// ---- The picture: Graphviz has placed empty shapes, which are filled in at each step

function drawView(view) {
  if (!picture.offsetWidth) return;  // hidden
  const layout = layouts[view.layout][narrow.matches ? 1 : 0];
  if (shown?.view !== view || shown.layout !== layout) {
    picture.innerHTML = layout;
    shown = { view, layout };
    view.blocks.forEach((block, at) => drawBlock(byId(`op${at}`), block));
    view.boxes.forEach((title, at) => {
      for (const box of picture.querySelectorAll(`.box${at}`)) {
        const { x, y } = box.getBBox();
        add(box, "text", "", title, { x: x + 8, y: y + LINE_HEIGHT - 2 });
      }
    });
    view.cards.forEach((id, at) => onActivate(byId(`v${at}`), () => openTensor(id)));
    rescale();
  }
  view.blocks.forEach((block, at) => byId(`op${at}`).classList.toggle("current", holds(block, current)));
  view.cards.forEach((id, at) => drawCard(byId(`v${at}`), tensors[id]));
  view.edges.forEach((edge, at) => drawEdge(picture.querySelectorAll(`.edge${at}`), edge));
  panToCurrent();
}

function write(node, lines, anchor = "middle") {
  for (const old of node.querySelectorAll(":scope > text")) old.remove();
  const { x, y, width, height } = node.firstElementChild.getBBox();
  const top = y + (height - lines.length * LINE_HEIGHT) / 2 + 13;
  lines.forEach(([className, text], row) => add(node, "text", className, text, {
    x: anchor === "middle" ? x + width / 2 : x + 6, y: top + row * LINE_HEIGHT, "text-anchor": anchor,
  }));
}

function onActivate(element, action) {
  element.classList.add("clickable");
  element.setAttribute("tabindex", 0);
  element.setAttribute("role", "button");
  element.onclick = event => { event.stopPropagation(); action(); };
  element.onkeydown = event => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    element.onclick(event);
  };
}

function drawBlock(node, block) {
  node.classList.add(block.views.length ? "folded" : "op");
  write(node, block.lines.map((text, row) => [row ? "" : "heading", text]));
  onActivate(node, () => block.views.length && holds(block, current) ? unfold(block) : go(block.first));
  if (!block.views.length) return;
  const { x, y, width } = node.firstElementChild.getBBox(), badge = add(node, "g", "unfold");
  add(badge, "title", "", "Unfold");
  add(badge, "circle", "", "", { cx: x + width - 3, cy: y + 2, r: 9 });
  add(badge, "text", "", "+", { x: x + width - 3, y: y + 6.5, "text-anchor": "middle" });
  onActivate(badge, () => unfold(block));
}

function drawCard(node, { kind, label, value, totals }) {
  const arrived = totals.findLastIndex(([number]) => number <= current);
  const gradient = arrived < 0 ? totals.at(-1)?.[1].map(() => "") ?? [] : totals[arrived][1];
  node.classList.add(kind);
  node.classList.toggle("waiting", 0 <= arrived && arrived < totals.length - 1);
  write(node, [
    ...(label ? [["heading", label]] : []),
    ...value.map(text => ["", text]),
    ...gradient.map(text => ["gradient", text]),
  ], label ? "start" : "middle");
}

function drawEdge(parts, { ready, band, text, side }) {
  const passed = ready <= current;
  for (const part of parts) {
    if (band) part.classList.toggle(band, passed);
    for (const old of part.querySelectorAll("text, title")) old.remove();
    if (passed) add(part, "title", "", `carries ${text}`);
    const path = part.querySelector("path");
    if (!passed || !side || !path || !part.querySelector("polygon")) continue;
    const length = path.getTotalLength(), { x, y } = path.getPointAtLength(length / 2 + 3);
    if (narrow.matches) {
      add(part, "text", "", text, { x: x + 6 * side, y: y + 4, "text-anchor": side < 0 ? "end" : "start" });
    } else if (text.length * CHARACTER_WIDTH < length + 8) {
      add(part, "text", "", text, { x, y: y + 5 + 11 * side, "text-anchor": "middle" });
    }
  }
}

// ---- Zoom and pan

const firstPixelRatio = devicePixelRatio;

function scaleThatFits() {
  const { width, height } = picture.firstElementChild.viewBox.baseVal;
  return Math.min((picture.offsetWidth - 2) / width, (picture.offsetHeight - 2) / height);
}

function rescale() {
  // The browser's zoom shrinks the room, and fitting the picture to it would undo that zoom.
  const zoom = Math.max(1, devicePixelRatio / firstPixelRatio);
  const largest = LARGEST_SCALE * parseFloat(getComputedStyle(document.body).fontSize) / 15;
  const smallest = mustFit ? 0 : narrow.matches ? 1 : SMALLEST_SCALE;
  scale = chosenScale ?? clamp(scaleThatFits() * (mustFit ? 1 : zoom), smallest, largest);
  const svg = picture.firstElementChild, { width, height } = svg.viewBox.baseVal;
  Object.assign(svg.style, { width: `${width * scale}px`, height: `${height * scale}px` });
}

function zoomTo(newScale, x, y) {
  const room = picture.getBoundingClientRect(), svg = picture.firstElementChild;
  [x, y] = [x ?? room.x + room.width / 2, y ?? room.y + room.height / 2];
  const before = svg.getBoundingClientRect();
  chosenScale = clamp(newScale, Math.min(0.3, scaleThatFits()), 5);
  rescale();
  const after = svg.getBoundingClientRect(), growth = after.width / before.width;
  picture.scrollBy(after.x + (x - before.x) * growth - x, after.y + (y - before.y) * growth - y);
}

function zoomBy(factor) {
  zoomTo(scale * factor);
  panToCurrent();
}

// Not scrollIntoView, which would also scroll a notebook around this page.
function panToCurrent() {
  const op = picture.querySelector(".current")?.getBoundingClientRect();
  const room = picture.getBoundingClientRect();
  if (!op) return;
  picture.scrollBy(
    op.x + op.width / 2 - room.x - picture.clientWidth / 2,
    op.y + op.height / 2 - room.y - picture.clientHeight / 2,
  );
}

let dragged = 0, pinch = null;
picture.onpointerdown = () => { dragged = 0; };
picture.onpointermove = event => {
  if (event.pointerType !== "mouse" || event.buttons !== 1) return;
  dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
  picture.scrollBy(-event.movementX, -event.movementY);
};
picture.addEventListener("click", event => {
  if (dragged > 5) event.stopPropagation();
}, { capture: true });
picture.addEventListener("wheel", event => {
  if (!event.ctrlKey && !event.metaKey) return;  // a pinch on a touchpad also comes with ctrlKey
  event.preventDefault();
  zoomTo(scale * Math.exp(-clamp(event.deltaY, -25, 25) / 120), event.clientX, event.clientY);
}, { passive: false });
picture.addEventListener("touchstart", () => { pinch = null; }, { passive: true });
picture.addEventListener("touchmove", event => {
  if (event.touches.length !== 2) return;
  event.preventDefault();
  const [a, b] = event.touches, spread = Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
  pinch ??= scale / spread;
  zoomTo(pinch * spread, (a.clientX + b.clientX) / 2, (a.clientY + b.clientY) / 2);
}, { passive: false });

// ---- An open tensor

function openTensor(id) {
  const tensor = tensors[id], body = byId("tensor-body");
  byId("tensor-name").textContent = tensor.label || "constant";
  body.replaceChildren();
  const jumps = add(body, "p");
  for (const [number, text] of tensor.jumps) {
    addButton(jumps, text, () => { byId("tensor").close(); go(number); });
  }
  if (tensor.note) add(body, "p", "", tensor.note);

  // All but the last two axes are chosen from lists.
  const outer = tensor.kept.slice(0, -2), [rows, columns] = [1, 1, ...tensor.kept].slice(-2);
  const choices = add(body, "p"), arrays = add(body, "div", columns > 6 ? "arrays wide" : "arrays");
  const lists = outer.map((length, axis) => {
    const list = add(add(choices, "label", "", `axis ${axis} `), "select");
    for (let at = 0; at < length; at++) add(list, "option", "", at);
    return Object.assign(list, { onchange: writeArrays });
  });

  function writeArrays() {
    const start = lists.reduce((at, list, axis) => at * outer[axis] + list.selectedIndex, 0) * rows * columns;
    arrays.replaceChildren();
    for (const [caption, summary, bytes] of tensor.arrays) {
      const all = new Float64Array(Uint8Array.from(atob(bytes), c => c.charCodeAt(0)).buffer);
      const part = add(arrays, "div"), line = add(part, "p");
      add(line, "b", "", caption);
      line.append(summary);
      writeMatrix(add(part, "div", "matrix"), all.subarray(start, start + rows * columns), columns, tensor.kept.length);
    }
  }
  writeArrays();
  byId("tensor").showModal();
}

function writeMatrix(parent, numbers, columns, axes) {
  const rows = numbers.length / columns, theme = getComputedStyle(document.documentElement);
  const largest = numbers.reduce((most, x) => Number.isFinite(x) ? Math.max(most, Math.abs(x)) : most, 0);
  const colorOf = x => theme.getPropertyValue(Number.isFinite(x) ? x < 0 ? "--negative" : "--positive" : "--alarm");
  const strength = x => Number.isFinite(x) ? Math.abs(x) / largest || 0 : 1;
  if (rows > 6 && columns > 6) {  // too many to take in as numbers
    const canvas = add(parent, "canvas", "", "", { width: columns, height: rows });
    const pen = canvas.getContext("2d");
    canvas.style.width = `${columns * clamp(112 / rows, 1, 280 / columns)}px`;
    numbers.forEach((x, at) => {
      Object.assign(pen, { fillStyle: colorOf(x), globalAlpha: strength(x) });
      pen.fillRect(at % columns, Math.floor(at / columns), 1, 1);
    });
  }
  const table = add(add(parent, "div", "numbers"), "table");
  const width = axes === 1 ? Math.min(columns, narrow.matches ? 4 : 10) : columns;  // a vector wraps
  let row = add(table, "tr");
  if (axes > 1) for (let at = -1; at < columns; at++) add(row, "th", "", at < 0 ? "" : at);
  numbers.forEach((x, at) => {
    if (at % width === 0) {
      row = add(table, "tr");
      if (axes) add(row, "th", "", axes === 1 ? at : at / width);
    }
    const text = Number.isInteger(x) && Math.abs(x) < 1e9 ? x : Number(x.toPrecision(4));
    const tiny = x && Math.abs(x) < 1e-3, cell = add(row, "td", "", tiny ? x.toExponential(2) : text);
    cell.title = x;
    cell.style.background = `color-mix(in srgb, ${colorOf(x)} ${Math.round(100 * strength(x))}%, transparent)`;
  });
}

// ---- Controls

function setDark(on) {
  document.documentElement.classList.toggle("dark", on);
  byId("theme").setAttribute("aria-pressed", on);
}

for (const [className, text] of legend) {
  const entry = add(byId("legend"), "span");
  if (className) add(entry, "i", className);
  entry.append(text);
}
const darkSystem = matchMedia("(prefers-color-scheme: dark)");
darkSystem.onchange = () => setDark(darkSystem.matches);
byId("theme").onclick = () => setDark(!document.documentElement.classList.contains("dark"));
byId("show-list").onclick = () => showList(byId("list").hidden);
byId("slider").max = steps.length;
byId("slider").oninput = event => show(Number(event.target.value));
byId("slider").onchange = remember;
byId("previous").onclick = () => go(current - 1);
byId("next").onclick = () => go(current + 1);
byId("zoom-in").onclick = () => zoomBy(1.25);
byId("zoom-out").onclick = () => zoomBy(0.8);
byId("zoom-fit").onclick = () => {
  [chosenScale, mustFit] = [null, true];
  rescale();
};
byId("tensor").onclick = event => {
  const { left, right, top, bottom } = byId("tensor").getBoundingClientRect(), { x, y } = event;
  if (event.target === byId("tensor") && (x < left || x > right || y < top || y > bottom)) byId("tensor").close();
};

addEventListener("keydown", event => {
  if (event.altKey || event.metaKey || event.ctrlKey || byId("tensor").open) return;
  // A presenter's remote control sends Page Down and Page Up.
  const step = { ArrowRight: current + 1, PageDown: current + 1, ArrowLeft: current - 1,
                 PageUp: current - 1, Home: 1, End: steps.length }[event.key];
  const button = { "+": "zoom-in", "=": "zoom-in", "-": "zoom-out", 0: "zoom-fit" }[event.key];
  if (step === undefined && !button) return;
  event.preventDefault();
  if (button) byId(button).click();
  else show(step);
});
addEventListener("keyup", remember);  // once for a held key: browsers limit changes of address
addEventListener("hashchange", () => { if (stepInAddress() !== remembered) show(remembered = stepInAddress()); });
addEventListener("pageshow", () => { byId("slider").value = current; });  // over a restored value

setDark(darkSystem.matches);
showList(!narrow.matches);
narrow.onchange = () => showList(!narrow.matches);
show(stepInAddress());

// A notebook may build the page while it is hidden, when nothing can be measured yet.
let room = "";
new ResizeObserver(() => {
  const size = `${picture.offsetWidth} ${picture.offsetHeight}`;
  if (size === room) return;
  room = size;
  shown = null;
  drawView(trailTo(current).at(-1).view);
}).observe(picture, { box: "border-box" });
