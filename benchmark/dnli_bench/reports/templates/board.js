// The view lives in the address, as ?task=…&track=…&sort=…&order=…&variants=1, so that it can be shared.
const [form, task, track, sortMenu] = ["choice", "task", "track", "sort"].map(id => document.getElementById(id));
const sections = [...document.querySelectorAll("section[data-task]")];
const ranked = new Map(sections.map(section => [section, [...section.querySelector("tbody").rows]]));
const find = name => sections.find(each => each.dataset.task === task.value && each.dataset.track === name);
const headings = section => [...section.querySelectorAll("th[data-key]")];
const hasEntries = name => find(name).dataset.entries > 0;
let sort = null, order = null, variants = false;

function sortRows(section, heading) {
  const sign = heading.ariaSort === "ascending" ? 1 : -1;
  const key = row => row.cells[heading.cellIndex].dataset.sort;
  const compare = (a, b) => heading.dataset.key === "name" ? a.localeCompare(b, "en", { numeric: true }) : a - b;
  // Flagged entries, and rows with no value, stay last in both directions.
  const last = row => 2 * row.classList.contains("flagged") + (key(row) === "");
  const rows = [...ranked.get(section)].sort((a, b) => last(a) - last(b) || sign * compare(key(a), key(b)));
  section.querySelector("tbody").append(...rows);
  for (const row of section.querySelector("table").rows) {
    for (const cell of row.cells) cell.classList.toggle("sorted", cell.cellIndex === heading.cellIndex);
  }
}

// Which row stands for a family, and for the paper, depends on the metric that the table is sorted by.
function foldRows(section, metric) {
  const isShown = row => row.dataset.shownFor.split(" ").includes(metric);
  for (const row of ranked.get(section)) row.hidden = !isShown(row) && !(variants && row.classList.contains("entry"));
  const at = section.querySelector("tr.paper:not([hidden]) circle")?.getAttribute("cx");
  for (const line of section.querySelectorAll("td line.paper")) ["x1", "x2"].forEach(end => line.setAttribute(end, at));
  const fold = section.querySelector(".fold");
  if (fold) [fold.hidden, fold.querySelector("input").checked] = [false, variants];
}

function show() {
  const shown = find(track.value), main = shown.querySelector("th.main");
  for (const section of sections) section.hidden = section !== shown;
  for (const option of track.options) option.text = `${option.dataset.title} (${find(option.value).dataset.entries})`;
  const heading = headings(shown).find(each => each.dataset.key === sort) ?? main;
  if (heading.dataset.key !== sort) sort = order = null;
  if (sort && !["ascending", "descending"].includes(order)) order = heading.dataset.first;
  for (const each of headings(shown)) each.ariaSort = each === heading ? order ?? heading.dataset.first : null;
  sortMenu.replaceChildren(...headings(shown).map(each => new Option(each.dataset.title, each.dataset.key)));
  sortMenu.value = heading.dataset.key;
  sortRows(shown, heading);
  foldRows(shown, (heading.classList.contains("metric") ? heading : main).dataset.key);
}

function leaveEmptyTrack() {
  if (!hasEntries(track.value)) track.value = [...track.options].map(option => option.value).find(hasEntries) ?? "all";
}

function remember() {
  show();
  const view = { task: task.value, track: track.value, ...(sort && { sort, order }), ...(variants && { variants: 1 }) };
  history.pushState(null, "", `?${new URLSearchParams(view)}`);
}

function restore() {
  const asked = new URLSearchParams(location.search);
  form.reset();
  for (const menu of [task, track]) {
    if ([...menu.options].some(option => option.value === asked.get(menu.id))) menu.value = asked.get(menu.id);
  }
  if (track.value !== asked.get("track")) leaveEmptyTrack();
  [sort, order, variants] = [asked.get("sort"), asked.get("order"), asked.has("variants")];
  show();
  const target = document.getElementById(location.hash.slice(1));
  if (target instanceof HTMLDetailsElement) target.open = true;
}

task.addEventListener("change", () => { leaveEmptyTrack(); remember(); });
track.addEventListener("change", remember);
sortMenu.addEventListener("change", () => { [sort, order] = [sortMenu.value, null]; remember(); });
for (const heading of sections.flatMap(headings)) {
  // A press always changes the table, even on the column that it opens sorted by, so that Back has something to undo.
  heading.addEventListener("click", () => {
    order = { ascending: "descending", descending: "ascending" }[heading.ariaSort] ?? heading.dataset.first;
    sort = heading.dataset.key;
    remember();
  });
}
for (const box of document.querySelectorAll(".fold input")) {
  box.addEventListener("change", () => { variants = box.checked; remember(); });
}
addEventListener("popstate", restore);
form.hidden = false;
document.body.classList.add("scripted");
restore();
if (new URLSearchParams(location.search).has("task") && !location.hash) document.getElementById("results").scrollIntoView();
