// The view lives in the address, as ?task=…&track=…&sort=…&order=…, so that it can be shared.
const [form, task, track] = ["choice", "task", "track"].map(id => document.getElementById(id));
const sections = [...document.querySelectorAll("section[data-task]")];
const ranked = new Map(sections.map(section => [section, [...section.querySelector("tbody").rows]]));
const find = name => sections.find(each => each.dataset.task === task.value && each.dataset.track === name);
const hasEntries = name => find(name).dataset.entries > 0;
let sort = null, order = null;

function arrange(section) {
  const headings = [...section.querySelectorAll("th[data-key]")];
  const heading = headings.find(each => each.dataset.key === sort) ?? headings[2];
  if (heading.dataset.key !== sort) sort = order = null;
  if (sort && !["ascending", "descending"].includes(order)) order = heading.dataset.first;
  for (const each of headings) each.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", order ?? heading.dataset.first);
  const sign = heading.getAttribute("aria-sort") === "ascending" ? 1 : -1;
  const key = row => row.cells[heading.cellIndex].dataset.sort;
  const compare = (a, b) => sort === "name" ? a.localeCompare(b, "en", { numeric: true }) : a - b;
  // Flagged entries, and rows with no value, stay last in both directions.
  const last = row => 2 * row.classList.contains("flagged") + (key(row) === "");
  const rows = [...ranked.get(section)].sort((a, b) => last(a) - last(b) || sign * compare(key(a), key(b)));
  section.querySelector("tbody").append(...rows);
}

function show() {
  const shown = find(track.value);
  for (const section of sections) section.hidden = section !== shown;
  for (const option of track.options) option.text = `${option.value} (${find(option.value).dataset.entries})`;
  arrange(shown);
}

function leaveEmptyTrack() {
  if (!hasEntries(track.value)) track.value = [...track.options].map(option => option.value).find(hasEntries);
}

function remember() {
  show();
  const view = { task: task.value, track: track.value, ...(sort && { sort, order }) };
  history.pushState(null, "", `?${new URLSearchParams(view)}`);
}

function restore() {
  const asked = new URLSearchParams(location.search);
  form.reset();
  for (const menu of [task, track]) {
    if ([...menu.options].some(option => option.value === asked.get(menu.id))) menu.value = asked.get(menu.id);
  }
  if (track.value !== asked.get("track")) leaveEmptyTrack();
  [sort, order] = [asked.get("sort"), asked.get("order")];
  show();
  const target = document.getElementById(location.hash.slice(1));
  if (target instanceof HTMLDetailsElement) target.open = true;
}

task.addEventListener("change", () => { leaveEmptyTrack(); remember(); });
track.addEventListener("change", remember);
for (const heading of document.querySelectorAll("th[data-key]")) {
  heading.addEventListener("click", () => {
    const again = sort === heading.dataset.key;
    order = again ? (order === "ascending" ? "descending" : "ascending") : heading.dataset.first;
    sort = heading.dataset.key;
    remember();
  });
}
addEventListener("popstate", restore);
form.hidden = false;
restore();
if (new URLSearchParams(location.search).has("task") && !location.hash) document.getElementById("results").scrollIntoView();
