// DOM builders. Strings are inserted as text nodes, with invisible characters escaped.

// Matches control, bidi, zero-width and tag characters, except newlines, tabs and emoji joiners.
const INVISIBLE = /((?:(?![\n\t]|\r\n|(?<=\p{Extended_Pictographic}\ufe0f?)\u200d|(?<=\p{Extended_Pictographic})\ufe0f)[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}])+)/u;

const formatCodePoints = (characters) => Array.from(characters,
  (c) => `‹U+${c.codePointAt(0).toString(16).toUpperCase().padStart(4, '0')}›`).join('');

/** Escapes invisible characters in text, for contexts that allow no elements, such as attributes. */
export const escapeInvisible = (text) => text.split(INVISIBLE).map((part, i) => (i % 2 ? formatCodePoints(part) : part)).join('');

export const getById = (id) => document.getElementById(id);

let lastId = 0;
export const newId = () => `id${++lastId}`;

/** Appends nodes, strings and nested arrays of them to parent. Skips null, undefined, false and ''. */
export function appendChildren(parent, ...children) {
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) parent.append(child);
    else if (child || child === 0) {
      String(child).split(INVISIBLE).forEach((part, i) => part && parent.append(i % 2 ? h('mark', formatCodePoints(part)) : part));
    }
  }
  return parent;
}

export function setChildren(parent, ...children) {
  parent.replaceChildren();
  return appendChildren(parent, children);
}

const TEXT_ATTRIBUTES = new Set(['title', 'placeholder', 'alt', 'aria-label']);

/** h('tag.class', {attributes, onevent}?, ...children) */
export function h(spec, ...children) {
  const [tag, ...classes] = spec.split('.');
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === 'function') element.addEventListener(name.slice(2), value);
    else if (value !== undefined) element.setAttribute(name, TEXT_ATTRIBUTES.has(name) ? escapeInvisible(value) : value);
  }
  return appendChildren(element, children);
}

const keys = new WeakMap();

/** Updates parent's children to match [key, build] pairs. Reuses children by key, preserving focus, selection and scroll. */
export function reconcile(parent, pairs) {
  const builders = new Map(pairs.filter(Boolean));
  for (const child of [...parent.children]) if (!builders.has(keys.get(child))) child.remove();
  const existingChildren = new Map([...parent.children].map((child) => [keys.get(child), child]));
  [...builders].forEach(([key, build], i) => {
    const child = existingChildren.get(key) ?? build();
    keys.set(child, key);
    if (parent.children[i] !== child) parent.insertBefore(child, parent.children[i] ?? null);
  });
}

/** Makes button a toggle that calls onChange. Returns a setter for its state. */
export function bindToggle(button, onChange) {
  const setPressed = (pressed) => {
    button.ariaPressed = pressed;
    onChange(pressed);
  };
  button.addEventListener('click', () => setPressed(button.ariaPressed !== 'true'));
  return setPressed;
}

/** Writes text to the ARIA live region, for screen readers. */
export const announce = (text) => setChildren(getById('announcer'), text);
