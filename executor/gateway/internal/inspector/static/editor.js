// Edits a tool's input as a form or as raw JSON. The value is preserved when the mode changes.
import { h, setChildren } from './dom.js';
import { ValidationError, buildForm, readJSON } from './form.js';
import { getJSONType, indentJSON } from './json.js';

function createRawField(value) {
  const control = h('textarea.code.raw-json', { 'aria-label': 'Input as JSON', spellcheck: false });
  control.value = indentJSON(value);
  return {
    element: control,
    read() {
      const text = readJSON(control, 'The input') ?? '{}';
      if (getJSONType(text) !== 'object') throw new ValidationError(control, 'The input must be a JSON object.');
      return text;
    },
  };
}

export class Editor {
  #schema;
  #field;
  #raw = false;
  #inputs = h('div.inputs');
  #errorText = h('p.error-text', { role: 'alert' });
  #modeButtons = ['Form', 'JSON'].map((name, i) => h('button', { type: 'button', onclick: () => this.#setMode(i === 1) }, name));
  element = h('div', h('div.row.space-between', h('h3', 'Input'),
    h('div.segments', { role: 'group', 'aria-label': 'Edit the input as' }, this.#modeButtons)), this.#inputs, this.#errorText);

  /** Rebuilds the fields for schema, preserving the current input. */
  setSchema(schema) {
    if (schema === this.#schema) return;
    this.#schema = schema;
    if (this.#field) this.#setMode(this.#raw);
    else this.set(undefined);
  }

  set(value) {
    this.#field = this.#raw ? createRawField(value) : buildForm(this.#schema, value);
    this.#modeButtons.forEach((button, i) => { button.ariaPressed = (i === 1) === this.#raw; });
    setChildren(this.#inputs, this.#field.element.matches('.fields:empty') ? h('p.muted', 'Its schema names no input.') :
      this.#field.element);
    setChildren(this.#errorText);
  }

  /** Returns the input as JSON text, or displays the validation error and returns undefined. */
  read(strict = true) {
    this.#inputs.querySelector('[aria-invalid]')?.removeAttribute('aria-invalid');
    setChildren(this.#errorText);
    try {
      return this.#field.read(strict) ?? '{}';
    } catch (error) {
      if (!(error instanceof ValidationError)) throw error;
      setChildren(this.#errorText, error.message);
      error.control.ariaInvalid = true;
      error.control.focus();
      return undefined;
    }
  }

  #setMode(raw) {
    const value = this.read(false);
    if (value === undefined) return;
    this.#raw = raw;
    this.set(value);
  }
}
