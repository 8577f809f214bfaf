// The page's state: which scene is shown, which vessel is selected, and what the filters let through.

const chart = new Chart(byId("map"));
const vesselList = new List(byId("vessels"), { ...VESSEL_COLUMNS, onPick: (vessel) => selectVessel(vessel, true) });
const sceneList = new List(byId("scenes"), { ...SCENE_COLUMNS, onPick: pickScene, onSort: showPlace });
const thisScene = byId("this-scene").firstChild;
const STATE_KEY = `hullwatch-state ${location.pathname} ${byId("made").dataset.seconds}`;

/** Scenes have one order, that of their list, which the arrows, the count and the printed maps all follow. */
const inOrder = (some) => sceneList.sorted(some);

/** The table lists each vessel once, unless it is kept to the sightings of one scene. */
const rowOf = (vessel) => (thisScene.checked ? vessel : (vessel?.best ?? vessel));

function showScene(scene) {
  if (scene === chart.scene) return;
  chart.show(scene);
  sceneList.select(scene);
  showPlace();
  setAdding(false);
  byId("add").disabled = !scene.width;
  byId("notes").firstElementChild.replaceChildren(
    line("strong", scenes.length > 1 && scene.title),
    ...sceneNotes(scene),
  );
  byId("notes").querySelector(".technical div").replaceChildren(definitions(scene.technical));
  showSearched();
  const blind = scene.coverage === "none";
  const [heading, reason] = blind
    ? [findingOf(scene), scene.doubts[0]]
    : [element("b", "", "No picture"), "The image could not be read again, so only outlines are shown."];
  Object.assign(byId("notice"), { hidden: !blind && !scene.unpictured, className: blind ? "blind" : "" });
  byId("notice").replaceChildren(line("", heading, element("p", "", reason)));
  if (thisScene.checked) filterVessels();
}

function showPlace() {
  const order = inOrder(scenes);
  const at = order.indexOf(chart.scene);
  const place = `${grouped(at + 1)} of ${grouped(scenes.length)} · ${chart.scene.name}`;
  byId("scene-title").textContent = scenes.length > 1 ? place : "Drag to pan, scroll to zoom, click to select.";
  for (const [id, scene] of Object.entries({ previous: order[at - 1], next: order[at + 1] })) {
    Object.assign(byId(id), { disabled: !scene, onclick: () => pickScene(scene) });
  }
}

/** A scene that is asked for is shown whole: no filter that was meant for another may hide its vessels. */
function pickScene(scene) {
  if (scene !== chart.scene) selectVessel(null);
  showScene(scene);
  uncover(scene.vessels);
  filter();
}

function selectVessel(vessel, goThere = false) {
  chart.selected = vessel ?? null;
  if (vessel) showScene(vessel.scene);
  showCard(vessel);
  if (vessel && goThere) chart.goTo(vessel);
  // On a phone the map and the list together fill the screen.
  if (vessel) byId("work").scrollIntoView({ block: "nearest" });
  vesselList.select(rowOf(chart.selected));
  chart.redraw();
}

const inScene = () => [...chart.scene.vessels].sort((a, b) => a.number - b.number);

/** Select the next or the previous vessel of this scene, in the table's order. */
function stepVessel(way) {
  const here = vesselList.sorted(inScene().filter(chart.passes));
  const at = here.indexOf(chart.selected);
  selectVessel(here.at(at < 0 ? Math.min(way, 0) : (at + way) % here.length), true);
}

function filterVessels(keepPlace = false) {
  chart.passes = currentTest();
  const candidates = thisScene.checked ? inScene() : vessels;
  const finding = thisScene.checked ? chart.scene.finding : byId("headline").textContent;
  const whenEmpty = candidates.length ? "No vessel passes the filters." : `${finding}.`;
  vesselList.show(candidates.filter(chart.passes), whenEmpty, keepPlace);
  if (chart.selected && !vesselList.items.includes(rowOf(chart.selected))) selectVessel(null);
  else vesselList.select(rowOf(chart.selected));
  chart.redraw();
  sayShown();
}

function filter() {
  const words = FILTERS.search.get().toLowerCase();
  const named = scenes.filter((scene) => scene.words.includes(words));
  sceneList.show(named, "No scene has that name.", true);
  filterVessels();
}

function sayShown() {
  const [list, all] = byId("vessels").hidden ? [sceneList, scenes] : [vesselList, vessels];
  const filtered = list.items.length < all.length;
  byId("shown").value = filtered ? `${grouped(list.items.length)} of ${grouped(all.length)}` : "";
  byId("show-all").hidden = !filtersInUse().length;
}

function showTab(name) {
  for (const button of byId("tabs").children) {
    button.ariaPressed = button.value === name;
    byId(button.value).hidden = button.value !== name;
  }
  byId("lists").className = name;
  sayShown();
}

function saveState() {
  remember("sessionStorage", STATE_KEY, {
    filters: Object.values(FILTERS).map((filter) => filter.get()),
    sorts: [vesselList, sceneList].map(({ order, way }) => ({ order, way })),
    thisScene: thisScene.checked,
    tab: byId("lists").className,
    scene: scenes.indexOf(chart.scene),
    vessel: chart.selected?.number,
    view: chart.fitted ? null : chart.view,
  });
}

function restoreState(state) {
  Object.values(FILTERS).forEach((filter, at) => filter.set(state.filters[at]));
  [vesselList, sceneList].forEach((list, at) => Object.assign(list, state.sorts[at]));
  thisScene.checked = state.thisScene;
  showScene(scenes[state.scene]);
  filter();
  showTab(state.tab);
  selectVessel(inScene().find((vessel) => vessel.number === state.vessel && chart.passes(vessel)));
  if (state.view) chart.look(state.view);
}

function sayAge() {
  const age = Date.now() / 1000 - byId("made").dataset.seconds;
  byId("made").lastElementChild.textContent = age < 120 ? "" : `, ${durationText(age)} ago`;
}

/** A station moves a report to `earlier/NAME.N.html` when a later file comes under the same name. */
function findIndex() {
  if (!byId("index") || !/\.\d+\.html$/.test(location.pathname)) return;
  byId("index").href = `../${byId("index").getAttribute("href")}`;
  byId("replaced").hidden = false;
}

for (const button of statusButtons) {
  button.onclick = () => {
    button.ariaPressed = button.ariaPressed !== "true";
    showTab("vessels");
    filter();
  };
}
for (const button of byId("tabs").children) button.onclick = () => showTab(button.value);
byId("search").oninput = byId("shortest").oninput = byId("reviewed").onchange = thisScene.onchange = filter;
byId("show-all").onclick = () => {
  for (const one of filtersInUse()) one.set("");
  filter();
};
byId("close").onclick = () => selectVessel(null);
attachGestures(chart, { onSelect: selectVessel, onAdd: addVessel, onStep: stepVessel });
byId("outlines").addEventListener("click", () => showCard(chart.selected));
addEventListener("pagehide", saveState);
addEventListener("palette", () => {
  readInks();
  chart.redraw();
  vesselList.repaint();
  showCard(chart.selected);
});

byId("shortest").placeholder = filterUnit === "m" ? "Min. metres" : "Min. pixels";
readInks();
loadMarks();
findIndex();
sayAge();
setInterval(sayAge, 30_000);
const saved = recall("sessionStorage", STATE_KEY);
if (saved) restoreState(saved);
else {
  showScene(inOrder(scenes)[0]);
  filter();
  showTab(!vessels.length && scenes.length > 1 ? "scenes" : "vessels");
}
showMarks();
