// Reads a chart's points under the pointer, a finger or the arrow keys. Dragging across it opens that span.
let reading = null, dragged = null;  // the times of the point that is read, and of the one where a drag began

const pointsOf = chart => JSON.parse(chart.dataset.points).map(([x, y, time, words]) => ({x, y, time, words}));
const nearest = (points, distance) => points.reduce((a, b) => distance(b) < distance(a) ? b : a);
const clock = time => new Date(time * 1000).toISOString().slice(0, 19).replace(/:00$/, "");

function read(time) {
  const chart = document.querySelector(".chart"), reader = document.querySelector(".reader");
  if (!chart) return;
  reading = time;
  reader.hidden = time === null;
  if (time === null) return;
  const at = wanted => nearest(pointsOf(chart), point => Math.abs(point.time - wanted));
  const point = at(time), from = at(dragged ?? time);
  reader.style.cssText = `--x: ${point.x}%; --y: ${point.y}%; --from: ${from.x}%`;
  reader.querySelector("output").textContent = `${clock(point.time).replace("T", " ")} · ${point.words}`;
}

function under(event) {
  const chart = event.target.closest?.(".chart");
  if (!chart) return null;
  const box = chart.getBoundingClientRect(), x = 100 * (event.clientX - box.left) / box.width;
  return nearest(pointsOf(chart), point => Math.abs(point.x - x)).time;
}

document.addEventListener("pointermove", event => {
  const time = under(event);
  if (time !== null || (dragged === null && !document.activeElement.matches(".chart"))) read(time);
});
document.addEventListener("pointerdown", event => {
  const time = under(event);
  dragged = event.pointerType === "mouse" && event.button === 0 ? time : null;
  read(time);
});
document.addEventListener("pointerup", () => {
  const [from, to] = [dragged, reading].sort((a, b) => a - b), began = dragged;
  dragged = null;
  if (began === null || from === to) return;
  const {elements} = document.getElementById("span");
  [elements.from.value, elements.to.value] = [clock(from), clock(to)];
  elements.from.form.submit();
});
document.addEventListener("keydown", event => {
  const step = {ArrowLeft: -1, ArrowRight: 1, PageUp: -20, PageDown: 20, Home: -Infinity, End: Infinity}[event.key];
  if (!step || event.altKey || event.metaKey || !event.target.matches(".chart")) return;
  event.preventDefault();
  const points = pointsOf(event.target), at = points.findLastIndex(point => point.time <= (reading ?? Infinity));
  read(points[Math.min(Math.max(at + step, 0), points.length - 1)].time);
});
document.addEventListener("focusin", ({target}) => {
  read(target.matches(".chart") ? reading ?? pointsOf(target).at(-1).time : null);
});
document.addEventListener("shown", () => read(reading));
