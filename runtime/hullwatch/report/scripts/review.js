// The officer's marks. The browser keeps them for each scene, so they outlast a reload and a rerun of the same scene.
//
// A scene's marks are { verdicts: { id: "confirmed" | "rejected" }, added: [{ id, x, y, ... }], searched }.

const REVIEW_NAMES = { confirmed: "Confirmed", rejected: "Rejected", added: "Added" };
const SEARCHABLE_REDUCTION = 2; // in a picture that is reduced further, a small boat cannot be seen
const MOST_UNDOABLE = 100;
const undoable = [];

/** A ship's id is the same on every rerun. The digest tells apart two images that came under one name. */
const storageKey = ({ record, digest }) =>
  `hullwatch-review-1 ${JSON.stringify([record.source, record.video_frame, record.time, digest])}`;

const shipsOf = (scene) => scene.vessels.filter(({ status }) => status !== "unseen");
const isConfirmed = ({ review }) => review === "confirmed" || review === "added";
const isOpen = ({ review, status }) => !review && status !== "unseen";
const isSearchable = (scene) => Boolean(scene.overview) && scene.reduction <= SEARCHABLE_REDUCTION + 0.01;

/** "No vessel is missing" was said of one set of detections, and does not hold for another model's. */
const detectedIds = (scene) => scene.detected.map(({ id }) => id).join("");
const isSearched = (scene) => isSearchable(scene) && scene.marks?.searched === detectedIds(scene);
const isTouched = (scene) => isSearched(scene) || scene.vessels.some(({ review }) => review);

function loadMarks() {
  for (const scene of scenes) if (scene.record) applyMarks(scene, recall("localStorage", storageKey(scene)));
  numberAdded();
}

function applyMarks(scene, marks) {
  scene.marks = { verdicts: {}, added: [], ...marks };
  for (const vessel of scene.detected) vessel.review = scene.marks.verdicts[vessel.id];
  const before = new Map(scene.vessels.slice(scene.detected.length).map((vessel) => [vessel.id, vessel]));
  const added = scene.marks.added.map((mark) => Object.assign(before.get(mark.id) ?? {}, addedVessel(scene, mark)));
  scene.vessels = scene.detected.concat(added);
}

function numberAdded() {
  const added = scenes.flatMap((scene) => scene.vessels.slice(scene.detected.length));
  added.sort((a, b) => collator.compare(a.id, b.id));
  added.forEach((vessel, index) => numberVessel(vessel, distinct.length + index + 1, `#A${index + 1}`));
  vessels = distinct.concat(added);
  for (const vessel of repeats) if (vessel.status !== "unseen") vessel.review = vessel.best.review;
}

/** Store what `edit` makes of a copy of a scene's marks. */
function changeMarks(scene, edit, vessel) {
  const marks = structuredClone(scene.marks);
  undoable.push({ scene, marks: scene.marks, id: vessel?.id });
  if (undoable.length > MOST_UNDOABLE) undoable.shift();
  edit(marks);
  storeMarks(scene, marks);
}

function storeMarks(scene, marks) {
  applyMarks(scene, marks);
  numberAdded();
  scene.unsaved = !remember("localStorage", storageKey(scene), marks);
}

/** Take back the last change, and return its scene and its vessel, if that is still there. */
function undoChange() {
  const { scene, marks, id } = undoable.pop();
  storeMarks(scene, marks);
  return [scene, id && scene.vessels.find((vessel) => vessel.id === id)];
}

/** An added vessel is a rectangle along its keel. Until it has a length, it is a square of side `box` around it. */
function addedVessel(scene, { id, x, y, box, length, beam, axis = 0 }) {
  const [along, across] = length ? [length, beam ?? length / 5] : [box, box];
  const scale = scaleAt(scene, x, y);
  const corners = [-1, 1, 1, -1].flatMap((end, corner) => {
    const [ahead, abeam] = [(end * along) / 2, (corner < 2 ? -across : across) / 2];
    return length ? offsetOf(scale, axis, ahead, abeam) : [ahead / scene.step[0], abeam / scene.step[1]];
  });
  const [lon, lat] = placeOf(scene, x, y) ?? [];
  return {
    ...{ id, scene, x, y, lon, lat, length, beam: length && across, axis: length && axis, unit: scene.unit },
    status: "added",
    review: "added",
    outline: corners.map((offset) => Math.round(offset * 10)),
    view: Math.max(1.5 * Math.max(along, across), 40 * Math.max(...scene.step)),
    extent: null,
  };
}

const DEGREE_M = 111_200;

/** The `step` and `compass` that hold at a pixel. They are the scene's own, unless it is a camera's view in perspective. */
function scaleAt(scene, x, y) {
  const [here, ...beside] = [placeOf(scene, x, y), placeOf(scene, x + 1, y), placeOf(scene, x, y + 1)];
  if (!scene.record?.camera || !here || !beside.every(Boolean)) return scene;
  const eastward = DEGREE_M * Math.cos((here[1] * Math.PI) / 180);
  const [[a, c], [b, d]] = beside.map(([lon, lat]) => [wrapped(lon - here[0]) * eastward, (lat - here[1]) * DEGREE_M]);
  const inverse = (...pair) => pair.map((value) => value / (a * d - b * c));
  return { step: [1, 1], compass: [inverse(-b, a), inverse(d, -c)] };
}

const IMAGE_UP = [
  [0, -1],
  [1, 0],
];

/** The offset in pixels of a point that lies so far ahead of and abeam of a keel on this bearing. */
function offsetOf(scene, bearing, ahead, abeam) {
  const [north, east] = scene.compass ?? IMAGE_UP;
  const [sin, cos] = [Math.sin((bearing * Math.PI) / 180), Math.cos((bearing * Math.PI) / 180)];
  const [northing, easting] = [ahead * cos - abeam * sin, ahead * sin + abeam * cos];
  return scene.step.map((step, at) => (north[at] * northing + east[at] * easting) / step);
}

/** The length and the axis of a keel that spans so many pixels. */
function keelOf(scene, dx, dy) {
  const [[northX, northY], [eastX, eastY]] = scene.compass ?? IMAGE_UP;
  const [x, y, determinant] = [dx * scene.step[0], dy * scene.step[1], eastX * northY - northX * eastY];
  const [easting, northing] = [(x * northY - y * northX) / determinant, (y * eastX - x * eastY) / determinant];
  const axis = ((Math.atan2(easting, northing) * 180) / Math.PI + 360) % 180;
  return { length: rounded(Math.hypot(easting, northing), 1), axis: rounded(axis, 1) % 180 };
}
