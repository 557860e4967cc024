// The HTTP client. Every path is relative, so the page works under a proxy's sub-path too.

const PATIENCE_MS = 15_000;
const KEY = `erelong-token ${location.pathname}`;

/** `status` is HTTP's, or 0 where the service itself gave no answer. `body` is its answer. */
class Refusal extends Error {
  constructor(status, message, body) {
    super(message);
    Object.assign(this, { status, body });
  }
}

function stored(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null; // Where a browser forbids storage, the token lasts until a reload.
  }
}

export let token = stored((storage) => storage.getItem(KEY));

export function setToken(text) {
  token = text;
  stored((storage) => (text ? storage.setItem(KEY, text) : storage.removeItem(KEY)));
}

async function request(path, options, read) {
  // A character that is illegal in a header can't be part of a valid token.
  if (token && /[^!-~]/.test(token)) throw new Refusal(401, "That is not a token.");
  let response;
  try {
    response = await fetch(path, { ...options, headers: token ? { Authorization: `Bearer ${token}` } : {} });
    if (response.ok) return await read(response);
  } catch {
    throw new Refusal(0, "The service does not answer.");
  }
  const body = await response.json().catch(() => null);
  if (!body?.error) throw new Refusal(0, `The service does not answer (HTTP ${response.status}).`);
  throw new Refusal(response.status, `The service says: ${body.error}.`, body);
}

/** The JSON answer to a GET or, with a `body`, a POST. */
export function ask(path, body) {
  const options = body && { method: "POST", body: JSON.stringify(body) };
  return request(path, { ...options, signal: AbortSignal.timeout(PATIENCE_MS) }, (response) => response.json());
}

/** A link can't carry the token, so the file is fetched first and saved from memory. */
export async function download(path, name) {
  const href = URL.createObjectURL(await request(path, {}, (response) => response.blob()));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export const pathOf = (cluster, ...parts) => `v1/clusters/${[cluster, ...parts].map(encodeURIComponent).join("/")}`;
