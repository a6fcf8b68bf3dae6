// Displays a server-rendered result as a list of blocks, replacing only the changed ones.

const LAZY_LAYOUT_MIN_BLOCKS = 300;

export class ResultView {
  constructor(container) {
    this.container = container;
    this.copyButton = Object.assign(document.createElement("button"), { type: "button", className: "copy" });
    this.copyButton.addEventListener("click", () => this.copyText());
    this.copyButton.setAttribute("aria-live", "polite");
  }

  /** Render `blocks`: HTML strings, or indices of displayed blocks. Preserves expanded rows and keyboard focus. */
  renderBlocks({ blocks, copy = "" }) {
    const { container } = this;
    const oldBlocks = [...container.children];
    const html = blocks.filter((block) => typeof block === "string").join("");
    const newBlocks = [...Object.assign(document.createElement("template"), { innerHTML: html }).content.children].reverse();
    const nextBlocks = new Set(blocks.map((block) => (typeof block === "string" ? newBlocks.pop() : oldBlocks[block])));
    const focusedKey = oldBlocks.find((block) => block.contains(document.activeElement))?.dataset.key;
    const openKeys = new Set(oldBlocks.filter((block) => block.open).map((block) => block.dataset.key));

    for (const block of oldBlocks) if (!nextBlocks.has(block)) block.remove();
    let next = container.firstElementChild;
    for (const block of nextBlocks) {
      if (block === next) next = next.nextElementSibling;
      else container.insertBefore(block, next);
      if (openKeys.has(block.dataset.key)) block.open = true;
    }
    if (focusedKey && !container.contains(document.activeElement)) {
      const block = container.querySelector(`[data-key="${focusedKey}"]`);
      (block?.querySelector("summary") ?? block)?.focus({ preventScroll: true });
    }
    container.classList.toggle("long", blocks.length > LAZY_LAYOUT_MIN_BLOCKS);
    this.clipboardText = copy;
    this.copyButton.textContent = "Copy";
    container.querySelector(".cove-copyable")?.append(this.copyButton);
  }

  /** Mark pending elements as unchecked after the run has ended. */
  markStopped() {
    for (const element of this.container.querySelectorAll(".cove-pending")) element.classList.replace("cove-pending", "cove-unchecked");
    for (const element of this.container.querySelectorAll("[data-if-stopped]")) element.textContent = element.dataset.ifStopped;
    this.container.querySelector("progress")?.remove();
  }

  serializeBlocks() {
    const blocks = [...this.container.children].map((block) => block.outerHTML.replace(this.copyButton.outerHTML, ""));
    return { blocks, copy: this.clipboardText };
  }

  async copyText() {
    const isCopied = await (navigator.clipboard?.writeText(this.clipboardText).then(() => true, () => false) ?? this.copySelection());
    this.copyButton.textContent = isCopied ? "Copied" : "The browser would not copy";
    setTimeout(() => (this.copyButton.textContent = "Copy"), 2000);
  }

  /** Copy with `execCommand`, because `navigator.clipboard` is undefined outside a secure context. */
  copySelection() {
    const field = Object.assign(document.createElement("textarea"), { value: this.clipboardText, readOnly: true });
    this.copyButton.after(field);
    field.select();
    const isCopied = document.execCommand("copy");
    field.remove();
    this.copyButton.focus();
    return isCopied;
  }
}
