// The HTTP client. It throws a `UserError` for every failure.

export const keyField = document.querySelector("#key input");

const MAX_BODY_BYTES = Number(document.body.dataset.maxBodyBytes);
const MAX_UPLOAD_BYTES = Number(document.body.dataset.maxUploadBytes);

/** An error whose `message` is shown to the user, beside `field` if there is one, with `details` collapsed. */
export class UserError extends Error {
  constructor(message, { details = "", field = null } = {}) {
    super(message);
    Object.assign(this, { details, field });
  }
}

/** Convert the body of an error response, which precedes any model call. */
function parseErrorBody({ kind, message = "", id }) {
  if (kind === "input" || kind === "access") return new UserError(`${message[0].toUpperCase()}${message.slice(1)}.`);
  const summary = kind === "busy" ? "The server is busy. Try again in a moment." : "The server had an error. Try again.";
  return new UserError(summary, { details: id ? `${message} (request ${id})` : message });
}

function promptForKey(message) {
  keyField.parentElement.hidden = false;
  return new UserError(message, { field: keyField });
}

/** Format `byteCount` with one decimal, using `round` so that a size over the limit never equals the limit. */
function formatSize(byteCount, round) {
  const [unitBytes, unit] = byteCount < 1e6 ? [1e3, "kB"] : [1e6, "MB"];
  return `${round((10 * byteCount) / unitBytes) / 10} ${unit}`;
}

async function postRequest(path, body, signal) {
  const [subject, maxBytes] = body instanceof File ? ["It", MAX_UPLOAD_BYTES] : ["The input, with any sources,", MAX_BODY_BYTES];
  if (body.size > maxBytes) {
    const [size, limit] = [formatSize(body.size, Math.ceil), formatSize(maxBytes, Math.floor)];
    throw new UserError(`${subject} is ${size}, and this server's limit is ${limit}. Use a part of it.`);
  }
  const key = keyField.value.trim();
  if (/[^!-~]/.test(key)) throw promptForKey("The API key holds a space, a curly quote or the like. Paste the key alone.");
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const response = await fetch(`page/${path}`, { method: "POST", headers, body, signal }).catch(() => {
    throw new UserError("The server cannot be reached. Check that it is running, then try again.");
  });
  if (response.status === 401) throw promptForKey(key ? "That API key is wrong." : "Enter this server's API key.");
  if (response.ok) return response;
  throw parseErrorBody(await response.json().catch(() => ({ message: `HTTP status ${response.status}` })));
}

/** Return `{ fragment, text }` for each page, slide or sheet. Other formats have one part, with an empty `fragment`. */
export async function extractFileParts(file) {
  return (await (await postRequest(`read?name=${encodeURIComponent(file.name)}`, file)).json()).parts;
}

/** Yield an empty view when the run starts, then each event's data. Throw if the stream closes before its `end` event. */
export async function* streamRun(path, input, signal) {
  const response = await postRequest(path, new Blob([JSON.stringify({ input })], { type: "application/json" }), signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let buffer = ""; ; ) {
    const { value } = await reader.read().catch(() => ({}));
    if (value === undefined) throw new UserError("The connection to the server was lost. Try again.");
    // An event can be megabytes long, so split the buffer only if the new chunk may contain a delimiter.
    const events = value.includes("\n") ? (buffer + value).split("\n\n") : [buffer + value];
    buffer = events.pop();
    for (const event of events) {
      const [, name, data] = event.match(/^event: (\w+)(?:\ndata: (.*))?$/) ?? [];
      if (name === "metadata") yield { isFirst: true, blocks: [] };
      if (name === "data") yield JSON.parse(data);
      if (name === "end") return;
      if (name !== "error") continue;
      const { message, details } = JSON.parse(data);
      if (!message) return; // the last view shows the cause
      throw new UserError(message, { details });
    }
  }
}

export function toUserError(error) {
  if (error instanceof UserError) return error;
  return new UserError("The page had an error. Reload it, then try again.", { details: `${error}` });
}
