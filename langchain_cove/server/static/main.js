// Sets up the three tabs and persists their state. The server renders each result as escaped HTML.

import { keyField } from "./api.js";
import { ExampleSwitch } from "./example_switch.js";
import { EXAMPLES } from "./examples.js";
import * as sources from "./sources.js";
import { createStore, persistStores } from "./storage.js";
import { Task } from "./task.js";

const splitLines = (text) => text.split("\n").map((line) => line.trim()).filter(Boolean);
const requireText = (message) => (text) => !text.trim() && message;

const tasks = [
  new Task("check", {
    path: "cove",
    progressLabel: "Checking",
    buildInput: ({ query, draft }) => ({ query, draft, context: sources.buildContext() }),
    validators: { draft: requireText("Paste the text to check.") },
  }),
  new Task("ask", {
    path: "cove",
    progressLabel: "Drafting and checking",
    buildInput: ({ query }) => ({ query, context: sources.buildContext() }),
    validators: { query: requireText("Type a question.") },
  }),
  new Task("rank", {
    path: "rank",
    progressLabel: "Ranking",
    buildInput: ({ instruction, items }) => ({ instruction, items: splitLines(items) }),
    validators: {
      instruction: requireText("Enter a sort order, such as “Oldest first”."),
      items: (text) => splitLines(text).length < 2 && "Give two items or more, one on each line.",
    },
  }),
];
const tabs = [...document.querySelectorAll('[role="tab"]')];
let selectedIndex = 0;

function selectTab(newIndex) {
  selectedIndex = newIndex;
  tabs.forEach((tab, index) => {
    tab.setAttribute("aria-selected", index === selectedIndex);
    tab.tabIndex = index === selectedIndex ? 0 : -1;
    tasks[index].panel.hidden = index !== selectedIndex;
  });
  tasks[selectedIndex].findElement(".sources-slot")?.append(sources.fieldset);
  tasks[selectedIndex].refreshLabels();
}

tabs.forEach((tab, index) => {
  tab.addEventListener("click", () => selectTab(index));
  tab.addEventListener("keydown", (event) => {
    const targetIndex = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: -1 }[event.key];
    if (targetIndex === undefined || event.altKey) return;
    event.preventDefault();
    selectTab((targetIndex + tabs.length) % tabs.length);
    tabs[selectedIndex].focus();
  });
});
keyField.addEventListener("keydown", ({ key }) => key === "Enter" && tasks[selectedIndex].submitForm());

const [check, ask, rank] = tasks;
const exampleSwitches = [
  new ExampleSwitch([check, ask], [check.inputStore, ask.inputStore, sources.store], EXAMPLES),
  new ExampleSwitch([rank], [rank.inputStore], EXAMPLES),
];
const tabStore = {
  name: "tab",
  get value() {
    return selectedIndex;
  },
  set value(index) {
    selectTab(index);
  },
};
const inputStores = exampleSwitches.flatMap(({ inputs, inactiveInputs }) => [...inputs, ...inactiveInputs]);
const holdsSources = (store) => store.name.endsWith(sources.store.name);
const oversizedStores = persistStores([
  tabStore,
  createStore("key", keyField, "value"),
  ...exampleSwitches.map(({ stateStore }) => stateStore),
  ...inputStores.sort((left, right) => holdsSources(left) - holdsSources(right)), // typed text is the hardest to replace
  ...tasks.map(({ resultStore }) => resultStore),
]);

if (inputStores.some((store) => oversizedStores.includes(store))) {
  sources.showAlert("Some of your input was too large for the browser to keep. Add it again.");
}
for (const task of tasks) {
  if (oversizedStores.includes(task.resultStore)) task.showStatus("The last result was too large for the browser to keep.");
}
for (const exampleSwitch of exampleSwitches) exampleSwitch.refreshLabels();
if (!check.fields.draft && !oversizedStores.length) check.form.elements.draft.focus();
