// Builds a form for a tool's input. A field is {element, read}: read(strict) returns JSON text, or undefined
// to omit the member. A value that no typed control represents losslessly gets a JSON textarea.
import { escapeInvisible, h, newId } from './dom.js';
import { truncate } from './format.js';
import { getElements, getJSONType, getMembers, indentJSON, parseString } from './json.js';
import { createSchemaParser } from './schema.js';
import { renderProse } from './widgets.js';

const MAX_DEPTH = 4;
const MAX_FIELDS = 300;
const MAX_CHOICES = 500;
const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/;

/** A validation error, with the control that caused it. */
export class ValidationError extends Error {
  constructor(control, message) {
    super(message);
    this.control = control;
  }
}

/** Returns the JSON in a text control, or undefined if it is empty. */
export function readJSON(control, name) {
  const text = control.value.trim();
  if (text === '') return undefined;
  try {
    JSON.parse(text);
  } catch (error) {
    throw new ValidationError(control, `${name} is not JSON: ${error.message}`);
  }
  return text;
}

// Each control factory returns [element, initial text, function that reads the value as JSON].

function createTextControl({ value }) {
  const control = h('textarea', { rows: 1, spellcheck: false });
  return [control, parseString(value), () => (control.value ? JSON.stringify(control.value) : undefined)];
}

function createNumberControl({ name, value }) {
  const control = h('input', { autocomplete: 'off' });
  return [control, value, () => {
    const text = control.value.trim();
    if (text && !NUMBER.test(text)) throw new ValidationError(control, `${name} must be a number, such as 42 or -1.5.`);
    return text || undefined;
  }];
}

function createSelectControl({ schema, value }) {
  const unsetLabel = schema.defaultValue ? `default: ${truncate(parseString(schema.defaultValue) ?? schema.defaultValue)}` : 'not set';
  const control = h('select', h('option', { value: '' }, escapeInvisible(`(${unsetLabel})`)),
    schema.choices.map((choice) => h('option', { value: choice }, escapeInvisible(truncate(parseString(choice) || choice)))));
  return [control, value, () => control.value || undefined];
}

function createJSONControl({ name, value }) {
  const control = h('textarea.code', { rows: 1, spellcheck: false });
  return [control, value && indentJSON(value), () => readJSON(control, name)];
}

function selectControlFactory({ schema: { type, choices }, value }) {
  const matchesType = (expectedType) => value === undefined || getJSONType(value) === expectedType;
  if (choices.length > 0 && choices.length <= MAX_CHOICES && (value === undefined || choices.includes(value))) return createSelectControl;
  if (type === 'string' && matchesType('string')) return createTextControl;
  return (type === 'number' || type === 'integer') && matchesType('number') ? createNumberControl : createJSONControl;
}

function renderLabel({ name, schema, required }, asJSON) {
  const hints = [schema.type, asJSON && 'as JSON', schema.minimum && `≥ ${schema.minimum}`, schema.maximum && `≤ ${schema.maximum}`];
  return [h('code', truncate(name)), ' ', h('small', truncate(hints.filter(Boolean).join(' '))),
    required && [' ', h('small.required', 'required')]];
}

const renderHelp = ({ schema }) => schema.description && renderProse(schema.description, 'div.help');

function createLeafField(spec) {
  const createControl = selectControlFactory(spec);
  const [control, text, read] = createControl(spec);
  const { defaultValue } = spec.schema;
  const helpText = renderHelp(spec);
  control.id = newId();
  control.value = text ?? '';
  control.ariaRequired = spec.required;
  if (defaultValue) control.placeholder = escapeInvisible(truncate((createControl === createTextControl ? parseString(defaultValue) :
    undefined) ?? defaultValue));
  if (helpText) control.setAttribute('aria-describedby', helpText.id = newId());
  const initialText = control.value; // a textarea normalizes line endings and cannot distinguish empty from absent
  return {
    element: h('div.field', h('label', { for: control.id }, renderLabel(spec, createControl === createJSONControl)), control, helpText),
    read(strict) {
      const value = spec.value !== undefined && control.value === initialText ? spec.value : read();
      if (value === undefined && strict && spec.required) throw new ValidationError(control,
        `${spec.name} is required. To leave it out or empty, use JSON.`);
      return value;
    },
  };
}

const renderFieldset = (spec, ...children) => h('fieldset', h('legend', renderLabel(spec)), renderHelp(spec), children);

function createObjectField(spec, form) {
  const initialValues = getMembers(spec.value);
  const { properties, required } = spec.schema;
  const names = [...new Set([...properties.keys(), ...initialValues.keys()])];
  form.remaining -= names.length;
  const fields = names.map((name) => createField({ name, schema: form.parseSchema(properties.get(name)), value: initialValues.get(name),
    required: required.has(name), depth: spec.depth + 1 }, form));
  const controls = fields.map(({ element }) => element);
  const serialize = (strict) => `{${fields.flatMap(({ read }, i) => {
    const value = read(strict);
    return value === undefined ? [] : `${JSON.stringify(names[i])}:${value}`;
  })}}`;
  return {
    element: spec.depth === 0 ? h('div.fields', controls) : renderFieldset(spec, controls),
    read: (strict) => (serialize(false) !== '{}' || spec.value || (strict && spec.required) ? serialize(strict) : undefined),
  };
}

function createArrayField(spec, form) {
  const items = new Set();
  const rows = h('div.fields');
  const addButton = h('button.small', { type: 'button', 'aria-label': `Add to ${truncate(spec.name)}` }, 'Add');
  const appendItem = (value) => {
    const item = createField({ name: 'item', schema: form.parseSchema(spec.schema.items), value, required: true,
      depth: spec.depth + 1 }, form);
    const row = h('div.item', item.element, h('button.small', { type: 'button', onclick: removeItem }, 'Remove'));
    function removeItem() {
      items.delete(item);
      row.remove();
      addButton.focus();
    }
    items.add(item);
    return rows.appendChild(row);
  };
  const initialValues = getElements(spec.value);
  form.remaining -= initialValues.length;
  initialValues.forEach(appendItem);
  addButton.addEventListener('click', () => appendItem().querySelector('input, textarea, select, button').focus());
  return {
    element: renderFieldset(spec, rows, addButton),
    read(strict) {
      const values = [...items].map(({ read }) => read(strict)).filter(Boolean);
      return values.length > 0 || (strict && spec.required) || (spec.value && initialValues.length === 0) ? `[${values}]` : undefined;
    },
  };
}

function createField(spec, form) {
  const { schema, value, depth } = spec;
  const expandable = depth < MAX_DEPTH && (value === undefined || getJSONType(value) === schema.type);
  if (expandable && schema.type === 'object' && (depth === 0 || schema.properties.size > 0) &&
    schema.properties.size + getMembers(value).size <= form.remaining) return createObjectField(spec, form);
  if (expandable && schema.type === 'array' && schema.items &&
    getElements(value).length <= form.remaining) return createArrayField(spec, form);
  return createLeafField(spec);
}

/** Builds the root field of an input. schemaText and value are JSON texts; value may be undefined. */
export function buildForm(schemaText, value) {
  const form = { parseSchema: createSchemaParser(schemaText), remaining: MAX_FIELDS };
  return createField({ name: 'input', schema: form.parseSchema(schemaText), value, required: true, depth: 0 }, form);
}
