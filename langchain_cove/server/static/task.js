// One tab: submits its form, streams the run and shows the result.

import { streamRun, toUserError } from "./api.js";
import { clearFieldError, showFieldError } from "./field_error.js";
import * as sources from "./sources.js";
import { createStore } from "./storage.js";
import { ResultView } from "./view.js";

const IDLE_NOTICE_SECONDS = 5;
const STOPPED_MESSAGE = "Stopped before the end.";

const formatDuration = (seconds) => (seconds < 60 ? `${seconds} s` : `${Math.floor(seconds / 60)} min ${seconds % 60} s`);
const getElapsedSeconds = (startTime) => Math.floor((Date.now() - startTime) / 1000);

export class Task {
  controller = null; // the AbortController of the current run
  resultInput = null; // the input of the displayed result, as JSON
  finalStatus = { message: "" }; // how the last run ended, to show again after a reload

  /** `validators` maps a field name to a function that returns an error message for an invalid value. */
  constructor(id, { path, progressLabel, buildInput, validators }) {
    Object.assign(this, { path, progressLabel, buildInput, validators });
    this.panel = document.getElementById(id);
    this.form = this.findElement("form");
    this.panel.append(document.getElementById("result").content.cloneNode(true));
    this.findElement(".result").append(this.findElement(".empty"));
    this.view = new ResultView(this.findElement(".cove"));
    this.inputStore = createStore(id, this, "fields");
    this.resultStore = createStore(`${id} result`, this, "savedResult");

    this.form.addEventListener("submit", (event) => this.submitForm(event));
    this.form.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) this.submitForm(event);
    });
    this.form.addEventListener("input", () => this.refreshLabels());
    this.findElement(".stop").addEventListener("click", () => this.controller.abort());
  }

  findElement(selector) {
    return this.panel.querySelector(selector);
  }

  get fields() {
    return Object.fromEntries(new FormData(this.form));
  }

  set fields(values) {
    for (const name of Object.keys(this.fields)) this.form.elements[name].value = values[name] ?? "";
    clearFieldError();
  }

  get isOutdated() {
    return this.view.container.childElementCount > 0 && this.resultInput !== JSON.stringify(this.buildInput(this.fields));
  }

  /** Update the labels that depend on the form's input. */
  refreshLabels() {
    const { withSources, withoutSources } = sources.fieldset.dataset;
    this.findElement(".source-summary")?.replaceChildren(sources.buildContext() ? withSources : withoutSources);
    this.findElement(".outdated").hidden = !this.isOutdated;
  }

  showStatus(message, { isError = false, details = "" } = {}) {
    const status = this.findElement('[role="status"]');
    if (status.textContent !== message) status.textContent = message; // a screen reader announces every assignment
    status.classList.toggle("failure", isError);
    this.findElement(".technical").hidden = !details;
    this.findElement(".technical p").textContent = details;
  }

  async submitForm(event) {
    event?.preventDefault();
    await sources.pendingUploads;
    clearFieldError();
    for (const [name, validateValue] of Object.entries(this.validators)) {
      const field = this.form.elements[name];
      const message = validateValue(field.value);
      if (message) return showFieldError(field, message);
    }
    this.controller?.abort();
    const controller = (this.controller = new AbortController());
    const stopButton = this.findElement(".stop");
    stopButton.hidden = false;
    this.finalStatus = { message: STOPPED_MESSAGE };
    const error = await this.streamResult(this.buildInput(this.fields), controller.signal).catch(toUserError);
    if (controller !== this.controller) return;
    this.view.markStopped();
    this.showFinalStatus(controller.signal.aborted, error);
    if (document.activeElement === stopButton) this.findElement('[type="submit"]').focus({ preventScroll: true });
    stopButton.hidden = true;
  }

  showFinalStatus(isAborted, error) {
    const outcome = this.findElement(".cove h2")?.textContent.toLowerCase();
    if (isAborted) this.finalStatus = { message: STOPPED_MESSAGE };
    else if (error) this.finalStatus = { message: error.message, isError: true, details: error.details };
    else this.finalStatus = { message: outcome ? `Finished: ${outcome}.` : "Finished." };
    this.showStatus(this.finalStatus.message, this.finalStatus);
    if (error?.field) showFieldError(error.field, error.message);
    else if (this.finalStatus.isError) this.findElement(".progress").scrollIntoView({ block: "nearest" });
  }

  /** Render each streamed view, and update the elapsed time and the wait notice every second. */
  async streamResult(input, signal) {
    const startTime = Date.now();
    let [lastViewTime, waitNotice] = [startTime, ""];
    const updateProgress = () => {
      const isIdle = getElapsedSeconds(lastViewTime) >= IDLE_NOTICE_SECONDS;
      this.showStatus(`${waitNotice || (isIdle ? "Waiting for a reply" : this.progressLabel)}…`);
      this.findElement(".elapsed").textContent = formatDuration(getElapsedSeconds(startTime));
    };
    const timer = setInterval(updateProgress, 1000);
    updateProgress();
    this.scrollToResult();
    try {
      for await (const event of streamRun(this.path, input, signal)) {
        if (signal.aborted) return;
        waitNotice = event.waiting;
        if (event.blocks) {
          lastViewTime = Date.now();
          this.view.renderBlocks(event);
        }
        if (event.isFirst) {
          this.resultInput = JSON.stringify(input);
          this.refreshLabels();
        }
        updateProgress();
      }
    } finally {
      clearInterval(timer);
    }
  }

  /** On a narrow screen the result is below the form. The `used` class makes the page tall enough to scroll to it. */
  scrollToResult() {
    const result = this.findElement(".result");
    result.classList.add("used");
    const { top } = result.getBoundingClientRect();
    if (top < 0 || top > innerHeight / 2) result.scrollIntoView();
  }

  get savedResult() {
    return { view: this.view.serializeBlocks(), status: this.finalStatus, isOutdated: this.isOutdated };
  }

  set savedResult({ view, status, isOutdated }) {
    this.view.renderBlocks(view);
    this.view.markStopped();
    this.finalStatus = status;
    this.showStatus(status.message, status);
    this.resultInput = isOutdated ? null : JSON.stringify(this.buildInput(this.fields));
  }
}
