// Requests to the node that has served the console. The token lasts for as long as the tab.

const TOKEN = "tailrace-token";
/** Longer than the node waits for the cluster, so that its own message comes first. */
const TIMEOUT_MS = 15_000;

export class Refusal extends Error {
  /** @param {number} status is 0 if the node has not answered @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

/** @param {string | null} token */
export function setToken(token) {
  if (token === null) sessionStorage.removeItem(TOKEN);
  else sessionStorage.setItem(TOKEN, encodeURIComponent(token.trim()));
}

/** @param {string[]} path @param {[string, string][]} query */
export async function request(path, query = []) {
  const url = `/v1/${path.map(encodeURIComponent).join("/")}?${new URLSearchParams(query)}`;
  const headers = new Headers(hasToken() ? { authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` } : {});
  let response, text;
  try {
    response = await fetch(url, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
    text = await response.text();
  } catch {
    throw new Refusal(0, "the node does not answer");
  }
  if (!response.ok) throw new Refusal(response.status, JSON.parse(text).message);
  return { text, lines: text.split("\n").slice(0, -1), headers: response.headers };
}

/** @param {string[]} path */
export const get = async (...path) => JSON.parse((await request(path)).text);

/** The last records of a stream, the newest first. @param {string} name @param {number} count @returns {Promise<LogRecord[]>} */
export async function lastRecords(name, count) {
  const { lines } = await request(["streams", name, "records"], [["last", String(count)]]);
  return lines.map((line) => JSON.parse(line)).reverse();
}
