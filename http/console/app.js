// Which page is shown, the rounds that refresh it, and signing in.

import { Refusal, hasToken, setToken } from "./api.js";
import { cluster, clusterPage, troubles, watch } from "./cluster.js";
import { badge, field, html, notice, prose, update } from "./dom.js";
import { flowPage, flowsPage } from "./flows.js";
import { consumersPage, streamPage, streamsPage } from "./streams.js";
import { tablePage, tablesPage } from "./tables.js";

const INTERVAL_MS = 1000;
/** For each section its list, and the page of one name. @type {Map<string, [() => Page, ((name: string) => Page)?]>} */
const SECTIONS = new Map([
  ["cluster", [clusterPage]],
  ["streams", [streamsPage, streamPage]],
  ["consumers", [consumersPage]],
  ["tables", [tablesPage, tablePage]],
  ["flows", [flowsPage, flowPage]],
]);

/** @param {string} selector */
const element = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
const [main, health, alerts, signOut] = ["main", "#health", "#alerts", "#sign-out"].map(element);

/** Null while it asks for a token. @type {Page | null} */
let page = null;
let isSigningIn = false;

/** A hidden tab asks for nothing. */
const pause = () =>
  new Promise((resolve) => setTimeout(() => requestAnimationFrame(resolve), INTERVAL_MS));

/** @param {string} title @param {Node[]} parts */
function show(title, parts) {
  document.title = `${title} · Tailrace`;
  main.replaceChildren(html("h1", {}, title), ...parts);
}

async function open() {
  const [, given, ...rest] = location.hash.split("/");
  const section = SECTIONS.has(given) ? given : "cluster";
  const name = new URLSearchParams(`name=${rest.join("/")}`).get("name");
  const [list, one] = SECTIONS.get(section) ?? [clusterPage];
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.getAttribute("href") === `#/${section}` ? "page" : null;
  const [own, problem] = [one && name ? one(name) : list(), html("div", { role: "alert" })];
  page = own;
  show(own.title, [problem, ...own.parts]);
  while (page === own) {
    try {
      await own.refresh();
      update(problem);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      update(problem, error.status !== 0 && notice("warn", ...prose(`This cannot be shown just now: ${error.message}.`)));
    }
    await pause();
  }
}

function signIn() {
  const input = html("input", { type: "password", required: "", size: 56, autocomplete: "off" });
  const form = html("form", {}, field("Token", input), html("button", { type: "submit" }, "Sign in"));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    setToken(input.value);
    location.reload();
  });
  show("Sign in", [
    html("p", {}, ...prose("This cluster needs a token. An admin makes one with `tailrace token create NAME --rights read`. It is kept only in this tab.")),
    ...(hasToken() ? [notice("bad", "That token is wrong, or has been revoked.")] : []),
    form,
  ]);
  [page, isSigningIn, signOut.hidden] = [null, true, true];
  update(health);
  update(alerts);
  setToken(null);
  input.focus();
}

/** @param {Refusal} refusal */
function showLoss({ status, message }) {
  const others = (cluster?.nodes ?? []).filter(({ address, state }) => address !== location.host && state === "up");
  const links = others.flatMap(({ id, address }) => [" ", html("a", { href: `${location.protocol}//${address}/${location.hash}` }, `node ${id}`)]);
  const cause = status === 0 ? `The node at ${location.host} does not answer` : `The node at ${location.host} says: ${message}`;
  update(health, badge("bad", "No contact"));
  update(alerts, notice("bad", `${cause}. What you see is from before, and the console keeps trying.`, links.length > 0 && " Meanwhile you can open", ...links));
}

async function watchCluster() {
  try {
    const all = troubles(await watch());
    const isBad = all.some(([tone]) => tone === "bad");
    update(health, isBad ? badge("bad", "In trouble") : all.length > 0 ? badge("warn", "Needs attention") : badge("good", "Healthy"));
    update(alerts, ...all.map(([tone, text]) => notice(tone, ...prose(text))));
    main.classList.remove("stale");
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    main.classList.toggle("stale", error.status !== 401);
    if (error.status === 401) signIn();
    else showLoss(error);
  }
}

signOut.hidden = !hasToken();
signOut.addEventListener("click", () => {
  setToken(null);
  location.reload();
});
addEventListener("hashchange", () => {
  if (isSigningIn) return;
  open();
  main.focus();
});

await watchCluster();
if (!isSigningIn) open();
while (!isSigningIn) {
  await pause();
  await watchCluster();
}
