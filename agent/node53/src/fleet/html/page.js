const byId = (id) => document.getElementById(id);
const [fleet, wording] = JSON.parse(byId("data").textContent);
const SIGNS = { failing: "✗", unknown: "?", warning: "!", ok: "✓", skipped: "-" };
// Above this many tiles, healthy nodes show only their sign.
const NAMED_TILES = 150;
const number = (value) => value.toLocaleString("en");
const nodes = (value) => `${number(value)} ${value === 1 ? "node" : "nodes"}`;

function add(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

function addFix(parent, fix) {
  fix.split("`").forEach((part, index) => add(parent, index % 2 ? "code" : "span", part));
}

const groupOf = new Map(fleet.groups.flatMap((group) => group.nodes.map((name) => [name, group])));

function rowsOf(node) {
  return [
    ["status", node.status],
    ["reason", groupOf.get(node.name)?.reason],
    ["scope", node.scope],
    ["summary", node.summary],
    ["Ready", node.ready ? "yes" : "no"],
    ["checked at", node.checkedAt],
    ["agent version", node.agentVersion],
    ["rootless", node.rootless],
    ["port 53", node.port53],
    ...Object.entries(node.settings),
  ];
}

function showDetails(node) {
  const group = groupOf.get(node.name);
  const fields = rowsOf(node);
  const command = group?.evidenceCommand?.replace(/ status \S+/, () => ` status ${node.name}`);
  fields.splice(4, 0, ["fix", node.fix ?? group?.fix], ["evidence", command]);
  byId("node-name").textContent = node.name;
  byId("fields").replaceChildren();
  for (const [name, value] of fields.filter((field) => field[1])) {
    add(byId("fields"), "dt", name);
    if (name === "fix") addFix(add(byId("fields"), "dd"), value);
    else add(byId("fields"), "dd", value);
  }
  if (!byId("details").open) byId("details").showModal();
}

const rank = (node) => (groupOf.has(node.name) ? fleet.groups.indexOf(groupOf.get(node.name)) : fleet.groups.length);
const tiles = [...fleet.nodes].sort((one, other) => rank(one) - rank(other)).map((node) => {
  const reason = groupOf.get(node.name)?.reason ?? "";
  const tile = add(byId("tiles"), "button", SIGNS[node.status], node.status);
  add(tile, "span", ` ${node.name}`);
  tile.title = tile.ariaLabel = `${node.name}: ${node.status} ${reason}`.trim();
  tile.onclick = () => {
    opened = node.name;
    remember(true);
    showDetails(node);
  };
  return { node, tile, fields: searchable(node, rowsOf(node)) };
});

// By the key that stands for each in the address.
const toggles = new Map();
let pressed = "";
// The name of the node whose details are shown.
let opened = "";

const shownNames = () => tiles.filter(({ tile }) => !tile.hidden).map(({ node }) => node.name);

function applyFilter() {
  let matches = () => false, unknownField;
  try {
    matches = parseFilter(byId("filter").value, tiles.map(({ fields }) => fields));
  } catch (name) {
    unknownField = `no such field: ${name}`;
  }
  const toggle = toggles.get(pressed);
  let shown = 0, heldBack = 0;
  for (const entry of tiles) {
    const isMatch = matches(entry.fields);
    entry.tile.hidden = !(isMatch && (!toggle || toggle.accepts(entry.node)));
    if (!entry.tile.hidden) shown += 1;
    else if (isMatch) heldBack += 1;
  }
  toggles.forEach(({ button }, key) => (button.ariaPressed = key === pressed));
  const outside = !shown && heldBack ? `; ${number(heldBack)} found outside ${toggle.title}` : "";
  const tally = shown === tiles.length ? nodes(shown) : `${number(shown)} of ${nodes(tiles.length)}${outside}`;
  byId("matches").textContent = unknownField ?? tally;
  byId("clear").hidden = !toggle;
  byId("clear").textContent = `Only ${toggle?.title}: clear`;
  const isDense = shown > NAMED_TILES;
  byId("name-all").parentElement.hidden = !isDense;
  byId("tiles").classList.toggle("dense", isDense && !byId("name-all").checked);
  byId("copy").disabled = !shown;
  byId("copy").textContent = shown === 1 ? "Copy the name" : `Copy ${number(shown)} names`;
  byId("names").hidden = true;
}

// Typing replaces the last step, so that Back does not go letter by letter.
function remember(isNewStep) {
  const state = Object.entries({ only: pressed, filter: byId("filter").value, node: opened }).filter((pair) => pair[1]);
  const address = `#${new URLSearchParams(state)}`;
  try {
    history[isNewStep ? "pushState" : "replaceState"]({ isNewStep }, "", address);
  } catch {
    // A browser may refuse this for a file, or when it comes too often. The list does not depend on it.
  }
  applyFilter();
}

function restore() {
  const state = new URLSearchParams(location.hash.slice(1));
  pressed = toggles.has(state.get("only")) ? state.get("only") : "";
  byId("filter").value = state.get("filter") ?? "";
  const node = fleet.nodes.find(({ name }) => name === state.get("node"));
  opened = node?.name ?? "";
  if (node) showDetails(node);
  else byId("details").close();
  applyFilter();
}

function showNodes() {
  const panel = byId("nodes");
  panel.scrollTop = 0;
  const top = panel.getBoundingClientRect().top;
  if (top < 0 || top > innerHeight / 2) panel.scrollIntoView();
}

function addToggle(parent, key, { look, text, title, accepts }) {
  const button = add(parent, "button", text, look);
  toggles.set(key, { button, title, accepts });
  button.onclick = () => {
    pressed = pressed === key ? "" : key;
    // The button promises its own count of nodes.
    if (pressed) byId("filter").value = "";
    remember(true);
    if (pressed) showNodes();
  };
}

// The names stay selected in a box, for a browser that keeps a page from the clipboard.
async function copyNames() {
  const box = Object.assign(byId("names"), { value: shownNames().map((name) => `${name}\n`).join(""), hidden: false });
  box.select();
  const isCopied = document.execCommand("copy") || (await navigator.clipboard?.writeText(box.value).then(() => true, () => false));
  byId("copy").textContent = isCopied ? "Copied" : "Selected below";
}

function withoutCause() {
  if (!tiles.length) return "No node matches.";
  if (!fleet.counts.ok) return "None: every node was skipped, since node53 runs only on Linux.";
  return fleet.counts.skipped ? `None: ${nodes(fleet.counts.ok)} ok, and ${number(fleet.counts.skipped)} skipped.` : "None: every node is ok.";
}

document.title = byId("title").textContent = `Cluster DNS in ${fleet.context}`;
byId("taken-at").textContent = `node53 fleet, ${wording.takenAt}`;
for (const status of Object.keys(SIGNS).filter((status) => fleet.counts[status])) {
  const text = `${SIGNS[status]} ${number(fleet.counts[status])} ${status}`;
  addToggle(byId("counts"), status, { look: status, text, title: status, accepts: (node) => node.status === status });
}
for (const [title, count, accepts] of [
  ["NotReady", fleet.counts.notReady, (node) => !node.ready],
  ["rootless", fleet.counts.rootless, (node) => node.rootless === "rootless"],
]) {
  if (count) addToggle(byId("counts"), title, { look: "plain", text: `${number(count)} ${title}`, title, accepts });
}
[...wording.dnsWorkload, ...wording.unreached].forEach((sentence) => add(byId("causes"), "p", sentence));
fleet.groups.forEach((group, index) => {
  const card = add(byId("causes"), "article");
  addToggle(card, [group.reason, group.status, group.scope, group.agent].filter(Boolean).join("-"), {
    look: group.status,
    text: `${SIGNS[group.status]} ${group.reason}`,
    title: group.reason,
    accepts: (node) => groupOf.get(node.name) === group,
  });
  add(card, "span", [nodes(group.nodes.length), wording.remarks[index]].filter(Boolean).join(", "));
  add(card, "p", `${group.nodes[0]}: ${group.summary}`, "quiet");
  fleet.oddOnesOut.forEach((oddity, at) => {
    if (group.status === "failing" && oddity.reasons.includes(group.reason)) add(card, "p", `In common: ${wording.oddities[at]}`);
  });
  addFix(add(card, "p", "Fix: "), group.fix);
  if (group.evidenceCommand) add(add(card, "p", "Evidence: "), "code", group.evidenceCommand);
});
if (!fleet.groups.length) add(byId("causes"), "p", withoutCause());
// Closing takes back the step that opened it, unless the page was opened on that node.
byId("details").onclose = () => {
  if (!opened) return;
  opened = "";
  if (history.state?.isNewStep) history.back();
  else remember(false);
};
byId("filter").oninput = () => remember(false);
byId("name-all").onchange = applyFilter;
byId("copy").onclick = copyNames;
byId("clear").onclick = () => {
  pressed = "";
  remember(true);
};
onpopstate = onhashchange = onpageshow = restore;
restore();
