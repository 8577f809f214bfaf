// The scenes and vessels that the file holds, and their pictures, which are decoded only when they are shown.

const STATUS_NAMES = new Map(JSON.parse(byId("status-names").textContent));
STATUS_NAMES.set("added", "Added in review");
const SHORT_NAMES = JSON.parse(byId("short-names").textContent);
const STATUSES = [...STATUS_NAMES.keys()];
const DECODED_PIXELS = 80e6;

const scenes = Array.from(byId("data").children, (holder, index) => {
  const scene = {
    name: SHORT_NAMES[index],
    vessels: [],
    shares: [],
    keys: [],
    facts: [],
    looked: [0, "0%"],
    ...JSON.parse(holder.firstChild.textContent),
  };
  scene.overview = holder.querySelector(".overview");
  scene.sheets = [...holder.querySelectorAll(".sheet")];
  scene.reduction = scene.overview ? Math.max(scene.width, scene.height) / scene.overview.dataset.side : 1;
  scene.counts = Object.fromEntries(STATUSES.map((status) => [status, 0]));
  scene.words = scene.title.toLowerCase();
  scene.detected = scene.vessels; // `vessels` will also hold those that are added in review
  if (scene.unpictured) scene.technical.push(["No picture", scene.unpictured]);
  for (const vessel of scene.vessels) {
    vessel.scene = scene;
    vessel.sheet = vessel.chip && scene.sheets[vessel.chip[0]];
    scene.counts[vessel.status] += 1;
  }
  return scene;
});

/** The key for sorting by length. Pixels cannot be compared with metres, so lengths in pixels sort below all others. */
const lengthKey = ({ length, unit }) => length && (unit === "m" ? length : -1 / length);

const detected = scenes.flatMap((scene) => scene.detected);
linkSightings();
const rankOf = (vessel) => (vessel.best ? 2 : Number(vessel.once));
detected.sort(
  (a, b) =>
    rankOf(a) - rankOf(b) ||
    STATUSES.indexOf(a.status) - STATUSES.indexOf(b.status) ||
    (lengthKey(b) ?? 0) - (lengthKey(a) ?? 0),
);
detected.forEach((vessel, index) => {
  const number = vessel.best?.number ?? index + 1;
  numberVessel(vessel, number, `#${number}`);
});
const repeats = detected.filter(({ best }) => best);
const distinct = detected.filter(({ best }) => !best);
let vessels = distinct;

/** One sighting stands for each tracked vessel. Its others name that one as `best`, and share its number and marks. */
function linkSightings() {
  const best = JSON.parse(byId("best-sightings").textContent).map(([scene, index]) => scenes[scene].detected[index]);
  const footage = ({ record }) => (record.video_frame === null ? "" : record.source);
  const onAis = (vessel) => `${vessel.mmsi} ${footage(vessel.scene)}`;
  const tracked = detected.filter(({ scene }) => scene.tracked);
  const byTrack = new Map(best.map((vessel) => [vessel.track ?? onAis(vessel), vessel]));
  for (const vessel of tracked) if (vessel.track && vessel.mmsi) byTrack.set(onAis(vessel), byTrack.get(vessel.track));
  for (const vessel of detected) vessel.once = false;
  for (const vessel of tracked) {
    const one = byTrack.get(vessel.status === "unseen" ? onAis(vessel) : vessel.track);
    vessel.once = vessel.status !== "unseen" && !vessel.track;
    if (one && one !== vessel) vessel.best = one;
    if (vessel.track) one.sightings = (one.sightings ?? 0) + 1;
  }
}

function numberVessel(vessel, number, label) {
  const words = `${label} ${vessel.name ?? ""} ${mmsiText(vessel)} ${vessel.type ?? ""}`.toLowerCase();
  Object.assign(vessel, { number, label, words });
}

const AIS_CHECKED = detected.some(({ status }) => status !== "no_data");

/** The longitude and latitude of a pixel, from the scene's lattice. Undefined where it has no place on the Earth. */
function placeOf({ lattice, width, height }, x, y) {
  if (!lattice) return undefined;
  const cells = lattice.length - 1;
  const [across, down] = [(x / width) * cells, (y / height) * cells];
  const [col, row] = [across, down].map((at) => clamp(Math.floor(at), 0, cells - 1));
  const between = (a, b, fraction) => a.map((value, at) => (value ?? NaN) + ((b[at] ?? NaN) - value) * fraction);
  const [top, bottom] = [row, row + 1].map((at) => between(lattice[at][col], lattice[at][col + 1], across - col));
  const [east, north, weight = 1] = between(top, bottom, down - row); // a camera's weight is negative in the sky
  const [lon, lat] = weight > 0 ? [east / weight, north / weight] : [NaN, NaN];
  return Number.isNaN(lon) ? undefined : [rounded(wrapped(lon), 8), rounded(lat, 8)];
}

const decoded = new Map(); // from a data block to its picture, the least recently used first

/** A data block's picture: `bitmap` once it is decoded, and `ready` to wait for that. */
function pictureOf(block) {
  const picture = decoded.get(block) ?? decode(block);
  decoded.delete(block);
  decoded.set(block, picture);
  return picture;
}

function decode(block) {
  const text = atob(block.textContent);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  const picture = { bitmap: null, pixels: 0 };
  picture.ready = createImageBitmap(new Blob([bytes])).then((bitmap) => {
    Object.assign(picture, { bitmap, pixels: bitmap.width * bitmap.height });
    forgetOldPictures();
    return bitmap;
  });
  return picture;
}

function forgetOldPictures() {
  let pixels = 0;
  for (const [block, picture] of [...decoded].reverse()) {
    pixels += Math.max(picture.pixels, DECODED_PIXELS / 400);
    if (pixels > DECODED_PIXELS) decoded.delete(block);
  }
}
