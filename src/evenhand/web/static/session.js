// This tab's items and answers. The next item shows at once, and answers wait in an outbox, which
// outlasts a reload, until the server has them on disk.

import { Refusal, get, post } from "./api.js";

const HEARTBEAT = 2000, REMEMBERED = 50;
export const AHEAD = 6;

const token = () => [...crypto.getRandomValues(new Uint32Array(3))].map((n) => n.toString(36)).join("");
const listeners = new Set();
let outbox = [], syncing = false, again = false, stamp = 0;

export const session = {
  summary: null,
  name: null,
  tab: (sessionStorage.tab ??= token()),
  items: [],
  wanted: AHEAD,
  dealt: false,
  recent: [],
  trouble: null,
  refused: null,
  get unsaved() { return outbox.length; },
  get classes() { return this.summary.classes.map(([name]) => name); },
};

export const watch = (listener) => (listeners.add(listener), () => listeners.delete(listener));
export const changed = () => listeners.forEach((listener) => listener());
const stored = (part) => `${session.summary.project}:${part}`;

export async function start(askName) {
  session.summary = await get("summary");
  rename(localStorage.name ?? session.summary.name ?? (await askName()));
  session.recent = JSON.parse(sessionStorage[stored("recent")] ?? "[]");
  const left = Object.keys(localStorage).filter((name) => name.startsWith(stored("outbox:")));
  outbox = left.sort().map((name) => JSON.parse(localStorage[name]));
  setInterval(sync, HEARTBEAT);
}

export function rename(name) {
  if (session.name && name !== session.name) {
    remember([]);
    session.items = [];
    sync();
  }
  session.name = name;
}

export function want(count) {
  session.wanted = count;
  sync();
}

// A label, or null for a skip. A revision is of items that have an answer already.
export function answer(items, label, { revision = false, settle = false, suggested = false } = {}) {
  const request = token(), ids = items.map((item) => item.id);
  const labels = Object.fromEntries(ids.map((id) => [id, label]));
  const drawn = Object.fromEntries(items.filter((item) => item.drawn).map((item) => [item.id, item.drawn]));
  session.items = session.items.filter((item) => !ids.includes(item.id));
  remember([...session.recent, { request, items, label, revision, settle }]);
  send("answers", { request, labels, drawn, settle, suggested }, items);
}

export function undo() {
  const last = session.recent.at(-1);
  if (!last) return;
  remember(session.recent.slice(0, -1));
  if (!last.revision) session.items.unshift(...last.items.filter((item) => item.drawn));
  send("undo", { request: last.request }, last.items);
}

// Through the outbox, so that a label that follows at once is for the item that was in view.
export const addClass = (name) => send("classes", { add: [name], request: token() }, []);

export async function editClasses(change) {
  // Answers go first, so that they mean the classes as they were when they were given.
  await flush();
  session.summary = await post("classes", { ...change, project: session.summary.project });
  const [old, now] = change.rename ?? change.merge ?? [];
  if (old) remember(session.recent.map((e) => (e.label === old ? { ...e, label: now } : e)));
  changed();
}

function remember(recent) {
  session.recent = recent.slice(-REMEMBERED);
  keep(sessionStorage, stored("recent"), session.recent);
}

function keep(storage, name, value) {
  try {
    storage[name] = JSON.stringify(value);
  } catch {} // Full storage must not stop an answer on its way to the server.
}

function send(path, body, items) {
  stamp = Math.max(stamp + 1, Date.now());
  const entry = {
    key: stored(`outbox:${stamp}:${session.tab}`),
    path,
    body: { ...body, project: session.summary.project, name: session.name },
    held: items.map((item) => [item.id, item.drawn]),
  };
  keep(localStorage, entry.key, entry);
  outbox.push(entry);
  session.refused = null;
  changed();
  sync();
}

// Send what is waiting now, in order. The server counts a request once, however often it comes.
export async function flush() {
  for (const entry of [...outbox]) {
    await post(entry.path, entry.body).catch((error) => {
      if (!(error instanceof Refusal)) throw error;
      session.refused = `An answer was not saved. ${error.message}`;
      remember(session.recent.filter(({ request }) => request !== entry.body.request));
    });
    localStorage.removeItem(entry.key);
    outbox = outbox.filter((other) => other !== entry);
  }
}

async function refill() {
  const pending = outbox.flatMap((entry) => entry.held).filter(([, drawn]) => drawn).slice(0, 40);
  const holding = [...pending, ...session.items.map((item) => [item.id, item.drawn])].slice(0, 200);
  const { name, tab, wanted } = session;
  const { items, summary } = await post("hand", { name, tab, holding, count: wanted + pending.length });
  if (summary.project !== session.summary.project) return location.reload();
  // What is still in the outbox is newer than this reply.
  const newer = new Set(outbox.flatMap((entry) => entry.held.map(([id]) => id)));
  const dealt = new Map(items.map((item) => [item.id, item]));
  const kept = session.items.filter((item) => dealt.delete(item.id) || newer.has(item.id));
  const fresh = [...dealt.values()].filter((item) => !newer.has(item.id));
  Object.assign(session, { summary, items: [...kept, ...fresh], dealt: true });
}

async function sync() {
  again = true;
  if (syncing) return;
  syncing = true;
  try {
    while (again) {
      again = false;
      await flush();
      await refill();
      session.trouble = null;
      changed();
    }
  } catch (error) {
    session.trouble = error.message;
    changed();
  }
  syncing = false;
}
