// Shows an error beside the field that caused it, because on a narrow screen the result is out of view.

const element = Object.assign(document.createElement("p"), { id: "field-error", className: "failure" });
element.setAttribute("role", "alert");
let invalidField = null;

export function showFieldError(field, message) {
  clearFieldError();
  invalidField = field;
  element.textContent = message;
  field.closest("label").after(element);
  field.setAttribute("aria-invalid", true);
  field.setAttribute("aria-describedby", element.id);
  field.focus();
  element.scrollIntoView({ block: "nearest" });
}

export function clearFieldError() {
  element.remove();
  invalidField?.removeAttribute("aria-invalid");
  invalidField?.removeAttribute("aria-describedby");
}

addEventListener("input", ({ target }) => target === invalidField && clearFieldError());
