// The page of a stream. A page from a file may not fetch, but it may load scripts, so the station writes its news as those.

const live = byId("live");
const refreshMs = 1000 * live.dataset.refresh;
const shown = {};
const health = () => live.querySelector(".health");
let written = health().dataset.written;
let heardMs = Math.min(1000 * written, Date.now()); // once a write has been seen, the two clocks need not agree
let loading = Promise.resolve();

/** Replace the parts that have changed. The station has escaped all text in them. */
async function show(parts) {
  const changed = Object.entries(parts).filter(([id, html]) => shown[id] !== html);
  const made = changed.map(([, html]) => Object.assign(element("div"), { innerHTML: html }));
  await Promise.allSettled(made.flatMap((part) => [...part.querySelectorAll("figure img")].map((img) => img.decode())));
  changed.forEach(([id, html], at) => {
    shown[id] = html;
    morph(byId(id), made[at]);
  });
  if (health().dataset.written !== written) [written, heardMs] = [health().dataset.written, Date.now()];
  checkSilence();
}

/** Keep the nodes that are the same, so that pictures do not blink, and text can be selected while it updates. */
function morph(old, fresh) {
  const [before, after] = [[...old.childNodes], [...fresh.childNodes]];
  after.forEach((node, at) => {
    if (!before[at]) old.append(node);
    else if (before[at].isEqualNode(node)) return;
    else if (node.hasChildNodes() && before[at].cloneNode().isEqualNode(node.cloneNode())) morph(before[at], node);
    else before[at].replaceWith(node);
  });
  for (const node of before.slice(after.length)) node.remove();
}

function checkSilence() {
  const { silentAfter, status } = health().dataset;
  const silence = (Date.now() - heardMs) / 1000;
  const silent = silence > Number(silentAfter) + 2 * live.dataset.refresh && status !== "stopped";
  live.classList.toggle("silent", silent);
  if (silent) {
    health().classList.add("alarm");
    health().firstElementChild.textContent = `No word from the station for ${durationText(silence)}. It may be down.`;
  }
  document.title = document.title.replace(/^(ALARM · )?/, health().matches(".alarm") ? "ALARM · " : "");
}

function keepLoading(name, everyMs) {
  const script = Object.assign(element("script"), { src: `${name}?${Date.now()}` });
  script.onload = script.onerror = async () => {
    script.remove();
    await loading;
    setTimeout(keepLoading, everyMs, name, everyMs);
  };
  document.head.append(script);
}

window.hullwatchShow = (parts) => (loading = loading.then(() => show(parts)));
keepLoading("now.js", refreshMs / 2);
keepLoading("earlier.js", Math.max(refreshMs, 2000));
checkSilence();
setInterval(checkSilence, 1000);
