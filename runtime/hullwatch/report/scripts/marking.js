// The controls of the review: confirm, reject, add, adjust, undo, and say that a scene was searched.

const TAPPED_BOX_PX = 30; // on the screen, around a vessel that was added with a tap
const LEAST_BOX_PX = 12; // of the scene
const searchedBox = byId("searched").firstElementChild;

/** The same verdict again takes it back. */
function judge(verdict) {
  const vessel = chart.selected;
  if (!vessel || vessel.status === "unseen" || (vessel.status === "added" && verdict === "confirmed")) return;
  const [place, marked] = [vesselList.items.indexOf(rowOf(vessel)), vessel.best ?? vessel];
  const edit = (marks) => {
    if (vessel.status === "added") marks.added = marks.added.filter(({ id }) => id !== vessel.id);
    else marks.verdicts[marked.id] = vessel.review === verdict ? undefined : verdict;
  };
  changeMarks(marked.scene, edit, marked);
  showMarks();
  // Where the mark takes the vessel off the list, the next takes its place, so that each needs one key.
  if (!chart.selected && vessel.status !== "added")
    selectVessel(vesselList.items[place] ?? vesselList.items.at(-1), true);
}

/** Add a vessel that runs between two points of the map, or that lies at one. */
function addVessel(from, to = from) {
  const { scene } = chart;
  const [[startX, startY], [endX, endY]] = [from, to].map((point) => chart.pixelAt(point));
  const [x, y] = [rounded((startX + endX) / 2, 2), rounded((startY + endY) / 2, 2)];
  if (!(x >= 0 && y >= 0 && x <= scene.width && y <= scene.height)) return;
  const box = Math.max(TAPPED_BOX_PX / chart.view.zoom, LEAST_BOX_PX * Math.max(...scene.step));
  const keel = from === to ? {} : keelOf(scaleAt(scene, x, y), endX - startX, endY - startY);
  const id = `a${Math.max(Date.now(), ...vessels.slice(distinct.length).map(({ id }) => Number(id.slice(1)) + 1))}`;
  changeMarks(scene, (marks) => marks.added.push({ id, x, y, box, ...keel }));
  setAdding(false);
  showChanged(scene, scene.vessels.at(-1));
}

function setAdding(on) {
  chart.adding = on && Boolean(chart.scene.width);
  byId("add").ariaPressed = chart.adding;
  byId("adding").hidden = !chart.adding;
}

function adjust({ target: field }) {
  const vessel = chart.selected;
  const { width, height, step } = vessel.scene;
  const value = field.valueAsNumber;
  const size = value > 0 ? Math.min(value, Math.hypot(width * step[0], height * step[1])) : undefined;
  const edit = (marks) => {
    const mark = marks.added.find(({ id }) => id === vessel.id);
    mark[field.name] = field.name === "axis" ? ((value % 180) + 180) % 180 || 0 : size;
  };
  changeMarks(vessel.scene, edit, vessel);
  showChanged(vessel.scene, vessel);
}

/** Show a change whatever the filters say. */
function showChanged(scene, vessel, goThere = false) {
  uncover(vessel ? [vessel] : []);
  showScene(scene);
  showMarks();
  if (vessel) selectVessel(vessel, goThere);
}

function showMarks() {
  filterVessels(true);
  showCard(chart.selected);
  showSearched();
  const count = (test) => vessels.filter(test).length;
  const tally = Object.keys(REVIEW_NAMES).map((name) => [count(({ review }) => review === name), name]);
  const words = [...tally, [count(isOpen), "to review"]].filter(([number]) => number);
  byId("tally").value = words.map(([number, name]) => `${grouped(number)} ${name}`).join(" · ");
  byId("undo").disabled = !undoable.length;
  byId("unsaved").hidden = !scenes.some(({ unsaved }) => unsaved);
}

function showSearched() {
  const { scene } = chart;
  byId("searched").hidden = !scene.overview || scene.coverage === "none";
  Object.assign(searchedBox, { checked: isSearched(scene), disabled: !isSearchable(scene) });
  byId("searched").lastElementChild.textContent = isSearchable(scene)
    ? "I have searched this whole scene, and no vessel is missing"
    : "This picture is too reduced to be searched for every small vessel";
}

byId("confirm").onclick = () => judge("confirmed");
byId("reject").onclick = byId("remove").onclick = () => judge("rejected");
byId("add").onclick = () => setAdding(!chart.adding);
byId("verdicts").onchange = adjust;
byId("undo").onclick = () => showChanged(...undoChange(), true);
searchedBox.onchange = () => {
  changeMarks(chart.scene, (marks) => (marks.searched = searchedBox.checked ? detectedIds(chart.scene) : undefined));
  showMarks();
};
// The same scene may be open in another tab, and neither may write over the other's marks.
addEventListener("storage", ({ key }) => {
  if (!scenes.some((scene) => scene.record && storageKey(scene) === key)) return;
  undoable.length = 0;
  loadMarks();
  showMarks();
});
