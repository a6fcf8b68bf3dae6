// Persists state across a reload in `sessionStorage`, which is cleared when the browser tab closes.

const PREFIX = "cove:";
const OVERSIZED = "oversized";

/**
 * Restore `stores` now, and save them whenever the page is hidden. Return the stores that did not fit in the quota.
 * A store has a `name` and a JSON `value`. The quota is small, so earlier stores take priority.
 */
export function persistStores(stores) {
  addEventListener("pagehide", () => saveStores(stores));
  document.addEventListener("visibilitychange", () => document.hidden && saveStores(stores)); // mobile browsers may discard a hidden tab
  const entries = stores.map((store) => [store, readEntry(store.name)]);
  for (const [store, json] of entries) if (json && json !== OVERSIZED) store.value = JSON.parse(json);
  return entries.filter(([, json]) => json === OVERSIZED).map(([store]) => store);
}

function saveStores(stores) {
  // Writing every placeholder first frees the old entries, and reserves space for the placeholders.
  for (const { name } of stores) sessionStorage.setItem(PREFIX + name, OVERSIZED);
  for (const { name, value } of stores) {
    try {
      sessionStorage.setItem(PREFIX + name, JSON.stringify(value));
    } catch {
      // The quota is exceeded, so the placeholder stays.
    }
  }
}

function readEntry(name) {
  try {
    return sessionStorage.getItem(PREFIX + name);
  } catch {
    return null; // storage is disabled in the browser's settings
  }
}

/** Return a store whose `value` is the `property` of `owner`. */
export function createStore(name, owner, property) {
  return {
    name,
    get value() {
      return owner[property];
    },
    set value(value) {
      owner[property] = value;
    },
  };
}
