// The "Load an example" button. It swaps the user's input with the example, so neither is ever overwritten.

import { pendingUploads } from "./sources.js";
import { createStore } from "./storage.js";

export class ExampleSwitch {
  isShowingExample = false;

  /** `inputs` are the stores to swap, and `examples` maps their names to values. `tasks` share this switch's state. */
  constructor(tasks, inputs, examples) {
    Object.assign(this, { tasks, inputs });
    /** For each of `inputs`, a store of the value that is not displayed. */
    this.inactiveInputs = inputs.map(({ name }) => ({ name: `inactive ${name}`, value: examples[name] }));
    this.stateStore = createStore(`${inputs[0].name} example`, this, "isShowingExample");
    for (const { form } of tasks) form.elements.example.addEventListener("click", () => this.swapInputs());
  }

  async swapInputs() {
    await pendingUploads;
    this.inputs.forEach((input, index) => {
      const inactive = this.inactiveInputs[index];
      [input.value, inactive.value] = [inactive.value, input.value];
    });
    this.isShowingExample = !this.isShowingExample;
    this.refreshLabels();
  }

  refreshLabels() {
    for (const task of this.tasks) {
      task.form.elements.example.textContent = this.isShowingExample ? "Back to my input" : "Load an example";
      task.refreshLabels();
    }
  }
}
