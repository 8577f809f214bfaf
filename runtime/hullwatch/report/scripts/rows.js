// What the tables and panels say of a vessel and of a scene.

const THUMBNAIL_PX = 80;
const line = (className, ...children) => element("div", className, ...children);
const lines = (className, texts) => line(className, ...texts.map((text) => line("", text)));
const statusOf = (status, words = STATUS_NAMES.get(status)) => element("span", `status ${status}`, words);
const definitions = (pairs) =>
  element(
    "dl",
    "",
    ...pairs
      .filter(([, text]) => text)
      .map(([name, text]) => line("", element("dt", "", name), element("dd", "", text))),
  );

const VESSEL_COLUMNS = {
  order: "rank",
  descending: ["position", "length", "score"],
  keys: {
    rank: (vessel) => vessel.number,
    name: (vessel) => vessel.name ?? (mmsiText(vessel) || undefined),
    position: (vessel) => vessel.lat ?? -100 - vessel.y,
    length: lengthKey,
    axis: (vessel) => vessel.axis,
    score: (vessel) => vessel.score,
  },
  cells(vessel) {
    const cells = vesselCells(vessel);
    const picture = Object.assign(element("canvas"), { role: "img", width: 0, height: 0 });
    paintVessel(picture, vessel, THUMBNAIL_PX, false);
    cells[0].prepend(picture);
    return cells;
  },
};

function vesselCells(vessel) {
  const { review, scene } = vessel;
  const mmsi = vessel.mmsi !== undefined && element("span", "mmsi", `MMSI ${mmsiText(vessel)}`);
  const about = [vessel.once && "Seen only once", vessel.type, motionText(motionOf(vessel))].filter(Boolean).join(", ");
  return [
    line(`rank ${vessel.status}`, review && element("span", `verdict ${review}`, REVIEW_NAMES[review])),
    line(
      review === "rejected" ? "name struck" : "name",
      line("", statusOf(vessel.status)),
      vessel.name && line("strong", vessel.name),
      line("quiet identity", vessel.label, mmsi),
      about && line("quiet about", about),
      scenes.length > 1 && sceneName("quiet scene", scene),
    ),
    lines("position", positionLines(vessel)),
    line(
      "length",
      line("strong", sizeText(vessel.length, vessel.unit)),
      vessel.beam && line("quiet", `× ${sizeText(vessel.beam, vessel.unit)}`),
    ),
    lines("axis", axisLines(vessel)),
    line("score", vessel.score?.toFixed(2)),
  ];
}

const sceneName = (className, { name, title }) => Object.assign(line(className, name), { title });
const findingOf = (scene) => element("b", scene.coverage === "none" ? "caution" : "", scene.finding);

function alertsOf({ counts }) {
  const alert = (status) =>
    statusOf(
      status,
      `${grouped(counts[status])} ${STATUS_NAMES.get(status).replace(/^./, (first) => first.toLowerCase())}`,
    );
  return ["unmatched", "unseen"].filter((status) => counts[status]).map(alert);
}

const SCENE_COLUMNS = {
  order: "title",
  descending: [],
  keys: {
    title: (scene) => scene.title,
    attention: ({ coverage, counts, vessels }) =>
      [coverage === "none", counts.unmatched, counts.unseen, coverage === "part", vessels.length, true].findIndex(
        Boolean,
      ),
    examined: (scene) => scene.looked[0],
  },
  cells: (scene) => [
    line(`title ${scene.coverage === "none" ? "blind" : ""}`, sceneName("strong", scene), line("quiet", scene.time)),
    line(
      "attention",
      line("", findingOf(scene)),
      line(scene.doubts.length ? "quiet" : "", ...alertsOf(scene), scene.doubts[0]),
    ),
    line("examined", line(scene.coverage === "whole" ? "" : "caution", scene.looked[1])),
  ],
};

function sceneNotes(scene) {
  const bar = line("bar");
  for (const [name, share] of scene.shares) bar.appendChild(line(name)).style.flexGrow = share * 1000;
  const shares = [...scene.shares, ...scene.keys].map((key) => element("span", "", element("i", key[0]), key.at(-1)));
  const reduced =
    scene.reduction > 1.01 && `at 1/${Number(scene.reduction.toPrecision(2))} size, sharper around vessels`;
  return [
    line("shares", ...(scenes.length > 1 ? [findingOf(scene), ...alertsOf(scene)] : []), ...shares),
    scene.shares.length ? bar : "",
    ...scene.doubts.map((doubt) => element("p", "caution", doubt)),
    definitions([["Imaged", scenes.length > 1 && scene.time], ...scene.facts, ["Shown", reduced]]),
  ];
}
