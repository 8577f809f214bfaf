// Vessels as CSV, as GeoJSON, and as text to read over the radio. Properties have the names that a result gives them.

const REVIEW_FORMAT = 1;
// Without this, GDAL and the programs built on it take pixels for degrees.
const PIXEL_CRS = { type: "name", properties: { name: 'LOCAL_CS["Image pixels, y down",UNIT["pixel",1]]' } };

function propertiesOf(vessel) {
  const { source, time, frame, video_frame } = vessel.scene.record;
  const metres = (size) => (vessel.unit === "m" ? size : null);
  const pixels = (size, known) => known ?? (vessel.unit === "px" ? size : null);
  const properties = {
    ...{ number: vessel.label?.slice(1), review: vessel.review, id: vessel.id, source, time, frame, video_frame },
    ...{ score: vessel.score, lon: vessel.lon, lat: vessel.lat, x_px: vessel.x, y_px: vessel.y },
    position_error_m: vessel.positionError,
    length_m: metres(vessel.length),
    width_m: metres(vessel.beam),
    length_px: pixels(vessel.length, vessel.lengthPx),
    width_px: pixels(vessel.beam, vessel.beamPx),
    axis_deg: vessel.axis,
    ais_status: vessel.status === "added" ? "no_data" : vessel.status,
    ...{ mmsi: vessel.mmsi, vessel_name: vessel.name, vessel_type: vessel.type },
    ...{ ais_distance_m: vessel.distance, ais_age_s: vessel.age },
    ...{ ais_speed_kn: vessel.speed, ais_course_deg: vessel.course },
    ...{ track_id: vessel.track, speed_kn: vessel.trackSpeed, course_deg: vessel.trackCourse },
  };
  return Object.fromEntries(Object.entries(properties).map(([key, value]) => [key, value ?? null]));
}

function asCsv(chosen) {
  const header = Object.keys(propertiesOf({ scene: { record: {} } }));
  const rows = [header, ...chosen.map((vessel) => Object.values(propertiesOf(vessel)))];
  return [[".csv", rows.map((row) => `${row.map(csvCell).join(",")}\r\n`).join("")]];
}

/** A leading apostrophe stops a spreadsheet from running a name as a formula. */
function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  const text = /^([\t\r\n]|\s*[=+\-@])/.test(value) ? `'${value}` : value;
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/** One file never mixes degrees and pixels, so a batch with both can give two. */
function asGeoJson(chosen, about = chosen.map(({ scene }) => scene)) {
  const framesOf = (some) => ["wgs84", "pixel"].filter((frame) => some.some(({ record }) => record?.frame === frame));
  const frames = about.length ? framesOf(about) : framesOf(scenes).slice(0, 1);
  return frames.map((frame, index) => [index ? ".pixel.geojson" : ".geojson", collection(chosen, frame)]);
}

function collection(chosen, frame) {
  const own = new Set(chosen.filter(({ scene }) => scene.record.frame === frame));
  // A searched scene says that all else in it is no vessel. That is not so if one of its ships is left out of the file.
  const whole = (scene) => shipsOf(scene).every((ship) => own.has(ship) || ship.review === "rejected");
  const describe = (scene) => ({ ...scene.record, searched: isSearched(scene) && whole(scene) });
  const head = { type: "FeatureCollection", hullwatch_review: REVIEW_FORMAT, frame };
  const record = {
    scenes: scenes.filter(({ record }) => record?.frame === frame).map(describe),
    failed: scenes.flatMap(({ failure }) => failure ?? []),
    unseen: [...own].filter(({ outline }) => !outline).map(propertiesOf),
  };
  const features = [...own].filter(({ outline }) => outline).map((ship) => JSON.stringify(featureOf(ship)));
  const start = JSON.stringify(frame === "pixel" ? { ...head, crs: PIXEL_CRS } : head).slice(0, -1);
  return `${start},"features":[\n${features.join(",\n")}\n],${JSON.stringify(record).slice(1)}\n`;
}

function featureOf(ship) {
  const shape = ship.status !== "added" ? "outline" : ship.length ? "rectangle" : "box";
  const geometry = { type: "Polygon", coordinates: [ringOf(ship)] };
  return { type: "Feature", id: ship.id, properties: { ...propertiesOf(ship), shape }, geometry };
}

/** A ship's outline in its scene's frame, closed, and anticlockwise when y points up. */
function ringOf({ scene, x, y, lon, lat, outline, ring: given }) {
  if (given) return [...given, given[0]];
  const centre = lon !== undefined && placeOf(scene, x, y);
  const ring = pairs(outline).map(([dx, dy]) => {
    const point = [x + dx / 10, y + dy / 10];
    if (!centre) return point.map((value) => rounded(value, 2));
    const [east, north] = (placeOf(scene, ...point) ?? centre).map((degrees, at) => degrees - centre[at]);
    return [rounded(lon + wrapped(east), 8), rounded(lat + north, 8)];
  });
  ring.push(ring[0]);
  const turning = ring
    .slice(1)
    .reduce((sum, [x, y], at) => sum + (ring[at][0] - x) * (ring[at][1] + y - 2 * ring[0][1]), 0);
  return turning < 0 ? ring.reverse() : ring;
}

function asRadioText(chosen, selection) {
  const byScene = new Map(scenes.length > 1 ? [] : [[scenes[0], []]]);
  for (const vessel of chosen)
    (byScene.get(vessel.scene) ?? byScene.set(vessel.scene, []).get(vessel.scene)).push(vessel);
  const cautions = Array.from(byId("coverage").querySelectorAll(".caution:not([hidden])"), (line) => line.textContent);
  const paragraphs = [[`${selection}.`, ...cautions].join("\n")];
  for (const [scene, own] of byScene) {
    paragraphs.push(`${scene.title}, imaged ${scene.time ? `at ${scene.time}` : "at an unknown time"}.`);
    paragraphs.push(...own.map(spoken));
  }
  return [[".txt", `${paragraphs.join("\n\n")}\n`]];
}

const COMPASS_WORDS = { N: "north", S: "south", E: "east", W: "west" };

function spoken(vessel) {
  const { review, length } = vessel;
  const { speed, course } = motionOf(vessel);
  const position = positionLines(vessel).map((line) =>
    line.replace(/°(.*)′(.)/, (_, minutes, way) => ` degrees ${minutes} minutes ${COMPASS_WORDS[way]}`),
  );
  const bearings = axisLines(vessel).map((bearing) => bearing.slice(0, 3));
  const sentences = [
    `Number ${vessel.label.slice(1)}`,
    review === "rejected" ? "Rejected, not a vessel" : STATUS_NAMES.get(vessel.status),
    vessel.once && "Seen only once",
    review === "confirmed" && "Confirmed",
    vessel.name && `Name ${vessel.name}`,
    vessel.mmsi !== undefined && `MMSI ${mmsiText(vessel).replace(/(...)(...)/, "$1 $2 ")}`,
    vessel.type && `Type ${vessel.type}`,
    `Position ${position.join(", ").replaceAll(" px", " pixels")}`,
    length && `Length ${sizeText(length, vessel.unit === "m" ? "metres" : "pixels")}`,
    bearings.length && `Lying ${bearings.join(" or ")} degrees ${vessel.lat === undefined ? "from image up" : "true"}`,
    course !== undefined && `Course ${bearingText(course)} degrees true`,
    speed !== undefined && `Speed ${speed.toFixed(1)} knots`,
  ];
  return `${sentences.filter(Boolean).join(". ")}.`;
}
