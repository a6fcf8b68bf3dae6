// The user's sources. A single fieldset is shared by the forms, and moves to the selected tab.

import { extractFileParts, toUserError } from "./api.js";

export const fieldset = document.getElementById("sources");
/** Resolves when every added file has been read. */
export let pendingUploads = Promise.resolve();

const list = fieldset.querySelector("ol");
const fileInput = fieldset.querySelector('[type="file"]');
const { paste: pasteButton, choose: chooseButton } = fieldset.elements;
const alertElement = fieldset.querySelector('[role="alert"]');
/** Maps a list item to its file's pages, slides or sheets. Such an item is read-only, so that they keep their names. */
const partsByItem = new WeakMap();

const getFields = (item) => ({ name: item.querySelector("input"), text: item.querySelector("textarea") });
const createParts = (text) => [{ fragment: "", text }];
const dispatchInputEvent = () => fieldset.dispatchEvent(new Event("input", { bubbles: true }));

/** The store of all sources, each as `{ name, parts }`. */
export const store = {
  name: "sources",
  get value() {
    return [...list.children].map((item) => {
      const { name, text } = getFields(item);
      return { name: name.value.trim(), parts: partsByItem.get(item) ?? createParts(text.value) };
    });
  },
  set value(sources) {
    list.replaceChildren(...sources.map(createItem));
  },
};

/** Return a list of documents per source, or null if there is no text: an empty `context` disables the model's memory. */
export function buildContext() {
  const context = store.value.map(({ name, parts }) =>
    parts.map(({ fragment, text }) => ({ page_content: text, metadata: { source: name + fragment } })),
  );
  return context.flat().some((part) => part.page_content.trim()) ? context : null;
}

export function showAlert(message, { isError = true } = {}) {
  alertElement.textContent = message;
  alertElement.classList.toggle("failure", isError);
  if (message) alertElement.scrollIntoView({ block: "nearest" });
}

function createItem({ name, parts }) {
  const item = document.getElementById("source").content.firstElementChild.cloneNode(true);
  const fields = getFields(item);
  fields.name.value = name;
  fields.text.value = parts.map(({ text }) => text).join("\n\n");
  fields.text.readOnly = Boolean(parts[0].fragment);
  if (fields.text.readOnly) partsByItem.set(item, parts);
  item.querySelector("button").addEventListener("click", () => {
    item.remove();
    pasteButton.focus();
    dispatchInputEvent();
  });
  return item;
}

function createUniqueName(baseName) {
  const names = new Set(store.value.map(({ name }) => name));
  let name = baseName;
  for (let number = 2; names.has(name); number++) name = `${baseName} (${number})`;
  return name;
}

function addSource(parts, name = "Pasted text") {
  const item = list.appendChild(createItem({ name: createUniqueName(name), parts }));
  dispatchInputEvent();
  return getFields(item).text;
}

function addFiles([...files]) {
  pendingUploads = pendingUploads.then(async () => {
    const errors = [];
    for (const file of files) {
      showAlert(`Reading ${file.name}…`, { isError: false });
      try {
        addSource(await extractFileParts(file), file.name);
      } catch (error) {
        errors.push(`${file.name} was not added. ${toUserError(error).message}`);
      }
    }
    showAlert(errors.join("\n"));
  });
}

pasteButton.addEventListener("click", () => addSource(createParts("")).focus());
chooseButton.addEventListener("click", () => fileInput.click());
fileInput.addEventListener("change", () => {
  addFiles(fileInput.files);
  fileInput.value = "";
});

// Accept a file dropped anywhere in the window, because the browser's default is to navigate to it.
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    const { types, files } = event.dataTransfer;
    const isText = types.includes("text/plain") && fieldset.querySelector(".drop").contains(event.target);
    if (!types.includes("Files") && !isText) return;
    event.preventDefault();
    fieldset.classList.toggle("dragged-over", type === "dragover");
    if (type !== "drop" || fieldset.closest("[hidden]")) return;
    if (files.length) addFiles(files);
    else addSource(createParts(event.dataTransfer.getData("text/plain"))).focus();
  });
}
