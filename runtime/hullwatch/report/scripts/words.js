// Formatting values as a navigator reads them. A page's scripts are joined into one module, this one first.

const byId = (id) => document.getElementById(id);

/** Create an element. Its children are nodes or plain text, never markup. */
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

const padded = (number, digits) => String(number).padStart(digits, "0");
const grouped = (number) => number.toLocaleString("en");
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const rounded = (value, decimals) => Number(value.toFixed(decimals));
const wrapped = (lon) => lon - 360 * Math.round(lon / 360);
const pairs = (flat) => Array.from({ length: flat.length / 2 }, (_, at) => [flat[2 * at], flat[2 * at + 1]]);
const collator = new Intl.Collator("en", { numeric: true });

/** A value from `localStorage` or `sessionStorage`. A browser may refuse either to a local file. */
function recall(storage, key) {
  try {
    return JSON.parse(window[storage].getItem(key));
  } catch {
    return null;
  }
}

/** Store a value, and say whether the browser took it. */
function remember(storage, key, value) {
  try {
    window[storage].setItem(key, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}

/** Degrees and decimal minutes. Rounding comes first, so that 59.9996′ carries into the degrees. */
function angleText(degrees, digits, hemispheres) {
  const thousandths = Math.round(Math.abs(degrees) * 60000);
  const minutes = padded(((thousandths % 60000) / 1000).toFixed(3), 6);
  return `${padded(Math.floor(thousandths / 60000), digits)}°${minutes}′${hemispheres[degrees < 0 ? 1 : 0]}`;
}

function positionLines({ lat, lon, x, y }) {
  if (lat === undefined) return [`x ${Math.round(x)} px`, `y ${Math.round(y)} px`];
  return [angleText(lat, 2, "NS"), angleText(lon, 3, "EW")];
}

const sizeText = (size, unit) => (size === undefined ? "" : `${size.toFixed(size < 19.95 ? 1 : 0)} ${unit}`);

/** Both ways along the keel, because bow and stern are not told apart. */
function axisLines({ axis, lat }) {
  if (axis === undefined) return [];
  const degrees = Math.round(axis) % 180;
  return [degrees, degrees + 180].map((way) => `${padded(way, 3)}°${lat === undefined ? "" : "T"}`);
}

const mmsiText = ({ mmsi }) => (mmsi === undefined ? "" : padded(mmsi, 9));
const bearingText = (degrees) => padded(Math.round(degrees) % 360, 3);

/** The course and the speed that a vessel reports over AIS, or else those of its track. */
const motionOf = ({ course, speed, trackCourse, trackSpeed }) =>
  speed === undefined && course === undefined ? { course: trackCourse, speed: trackSpeed } : { course, speed };

const motionText = ({ course, speed }) =>
  [course !== undefined && `${bearingText(course)}°T`, speed !== undefined && `${speed.toFixed(1)} kn`]
    .filter(Boolean)
    .join(" ");

function durationText(seconds) {
  const units = Object.entries({ days: 86400, h: 3600, min: 60 });
  const [name, size] = units.find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${Math.round(seconds / size)} ${name}`;
}

/** The longest round distance up to `limit`, and its label. Long ones are in nautical miles. */
function roundDistance(limit, unit) {
  const [size, name] = unit === "m" && limit >= 1852 ? [1852, "NM"] : [1, unit];
  const decade = 10 ** Math.floor(Math.log10(limit / size));
  const number = ([5, 2].find((multiple) => multiple * decade * size <= limit) ?? 1) * decade;
  return [number * size, `${Number(number.toPrecision(1))} ${name}`];
}
