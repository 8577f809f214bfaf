// The card of the selected vessel.

const sizeFields = [...byId("verdicts").querySelectorAll("input")];

function showCard(vessel) {
  byId("detail").hidden = !vessel;
  if (!vessel) return;
  const added = vessel.status === "added";
  const heading = [`${vessel.label} `, element("bdi", "", vessel.name), " ", statusOf(vessel.status)];
  byId("facts").replaceChildren(element("h2", "", ...heading), definitions(factsOf(vessel)));
  byId("verdicts").hidden = vessel.status === "unseen";
  byId("verdicts").className = added ? "adjusts" : "judges";
  byId("confirm").ariaPressed = vessel.review === "confirmed";
  byId("reject").ariaPressed = vessel.review === "rejected";
  for (const field of added ? sizeFields : []) {
    field.value = vessel[field.name] === undefined ? "" : rounded(vessel[field.name], 1);
    field.placeholder = field.name === "axis" ? "°" : vessel.unit;
  }
  const canvas = byId("detail").firstElementChild;
  paintVessel(canvas, vessel, canvas.clientWidth, chart.marked);
}

function trackText(vessel) {
  const { sightings } = vessel.best ?? vessel;
  const seen = `track ${vessel.track}, in ${grouped(sightings)} ${sightings === 1 ? "frame" : "frames"}`;
  return [motionText({ course: vessel.trackCourse, speed: vessel.trackSpeed }), seen].filter(Boolean).join(" · ");
}

function factsOf(vessel) {
  const { scene, unit, lat, lon, distance, age } = vessel;
  const sides = [vessel.length, vessel.beam].map((side) => sizeText(side, unit));
  const size = sides.filter(Boolean).join(" × ");
  return [
    ["MMSI", [mmsiText(vessel), vessel.type].filter(Boolean).join(" · ")],
    ["Position", element("b", "", positionLines(vessel).join(" "))],
    ["Within", vessel.positionError !== undefined && `${Math.ceil(vessel.positionError)} m of that position`],
    ["Size", size && (vessel.outline ? size : `${size}, as it reports`)],
    ["Axis", axisLines(vessel).join(" or ") + (lat === undefined && vessel.axis !== undefined ? " from image up" : "")],
    ["Course", motionText(vessel)],
    ["Tracked", vessel.once ? "No, seen only once" : vessel.track && trackText(vessel)],
    [
      "AIS track",
      distance !== undefined && (distance < 0.5 ? "on the hull" : `${Math.round(distance)} m from the hull`),
    ],
    ["AIS report", age !== undefined && `${durationText(Math.abs(age))} from the image`],
    ["Decimal", lat !== undefined && `${lat.toFixed(5)}, ${lon.toFixed(5)}`],
    ["Imaged", scenes.length > 1 && scene.time],
    ["Score", vessel.score !== undefined && `${vessel.score.toFixed(2)} · id ${vessel.id}`],
  ];
}
