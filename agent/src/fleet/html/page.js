"use strict";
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

function showDetails(node) {
  const group = groupOf.get(node.name);
  const fields = [
    ["status", `${SIGNS[node.status]} ${node.status}`],
    ["reason", group?.reason],
    ["scope", node.scope],
    ["summary", node.summary],
    ["fix", group?.fix],
    ["Ready", node.ready ? "yes" : "no"],
    ["checked at", node.checkedAt],
    ["agent version", node.agentVersion],
    ["rootless", node.rootless],
    ["port 53", node.port53],
    ...Object.entries(node.settings),
  ];
  byId("node-name").textContent = node.name;
  byId("fields").replaceChildren();
  for (const [name, value] of fields.filter((field) => field[1])) {
    add(byId("fields"), "dt", name);
    if (value === group?.fix) addFix(add(byId("fields"), "dd"), value);
    else add(byId("fields"), "dd", value);
  }
  byId("details").showModal();
}

const rank = (node) => (groupOf.has(node.name) ? fleet.groups.indexOf(groupOf.get(node.name)) : fleet.groups.length);
const tiles = [...fleet.nodes].sort((one, other) => rank(one) - rank(other)).map((node) => {
  const reason = groupOf.get(node.name)?.reason ?? "";
  const tile = add(byId("tiles"), "button", SIGNS[node.status], node.status);
  add(tile, "span", ` ${node.name}`);
  tile.title = tile.ariaLabel = `${node.name}: ${node.status} ${reason}`.trim();
  tile.onclick = () => showDetails(node);
  const words = [node.name, node.status, reason, node.summary, node.rootless, node.port53, ...Object.values(node.settings)];
  return { node, tile, text: words.join(" ").toLowerCase() };
});

let pressed = null;

function applyFilter() {
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  let shown = 0;
  for (const { node, tile, text } of tiles) {
    tile.hidden = !(words.every((word) => text.includes(word)) && (!pressed || pressed.accepts(node)));
    if (!tile.hidden) shown += 1;
  }
  byId("tiles").classList.toggle("dense", shown > NAMED_TILES);
  byId("matches").textContent = shown === tiles.length ? nodes(shown) : `${number(shown)} of ${nodes(tiles.length)}`;
}

function addToggle(parent, status, text, accepts) {
  const button = add(parent, "button", `${SIGNS[status]} ${text}`, status);
  button.ariaPressed = false;
  button.onclick = () => {
    if (pressed) pressed.button.ariaPressed = false;
    pressed = pressed?.button === button ? null : { button, accepts };
    button.ariaPressed = Boolean(pressed);
    applyFilter();
  };
}

document.title = byId("title").textContent = `Cluster DNS in ${fleet.context}`;
byId("taken-at").textContent = `node53 fleet, ${wording.takenAt}`;
for (const status of Object.keys(SIGNS).filter((status) => fleet.counts[status])) {
  addToggle(byId("counts"), status, `${number(fleet.counts[status])} ${status}`, (node) => node.status === status);
}
[...wording.dnsWorkload, ...wording.unreached].forEach((sentence) => add(byId("causes"), "p", sentence));
fleet.groups.forEach((group, index) => {
  const card = add(byId("causes"), "article");
  addToggle(card, group.status, group.reason, (node) => groupOf.get(node.name) === group);
  add(card, "span", [nodes(group.nodes.length), wording.remarks[index]].filter(Boolean).join(", "));
  add(card, "p", `${group.nodes[0]}: ${group.summary}`, "quiet");
  addFix(add(card, "p", "Fix: "), group.fix);
});
if (!fleet.groups.length) add(byId("causes"), "p", tiles.length ? "None: every node is ok." : "No node matches.");
wording.oddities.forEach((oddity) => add(byId("oddities"), "article", oddity));
byId("oddities").hidden = !wording.oddities.length;
byId("filter").oninput = applyFilter;
applyFilter();
