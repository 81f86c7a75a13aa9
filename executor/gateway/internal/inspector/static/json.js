// Operates on valid JSON as text, to preserve number precision, key order and duplicate keys.

const LITERAL = /[^\s,:[\]{}]+/y;

function findStringEnd(text, start) {
  let offset = start + 1;
  while (offset < text.length && text[offset] !== '"') offset += text[offset] === '\\' ? 2 : 1;
  return offset + 1;
}

/** Yields each token's [start, end]. */
function* scanTokens(text) {
  for (let offset = 0, end; offset < text.length; offset = end) {
    LITERAL.lastIndex = offset;
    if (text[offset] === '"') end = findStringEnd(text, offset);
    else end = LITERAL.test(text) ? LITERAL.lastIndex : offset + 1;
    if (text[offset] > ' ') yield [offset, end];
  }
}

/** Returns the texts of the direct children of an array or object, including keys. */
function splitChildren(text) {
  const result = [];
  let depth = 0;
  let childStart = 0;
  for (const [start, end] of scanTokens(text)) {
    const c = text[start];
    if (c === ',' || c === ':') continue;
    if (depth === 1) childStart = start;
    if (c === '{' || c === '[') depth++;
    else if (c === '}' || c === ']') depth--;
    if (depth === 1 && start > 0) result.push(text.slice(childStart, end));
  }
  return result;
}

const TYPES = { '{': 'object', '[': 'array', '"': 'string', t: 'boolean', f: 'boolean', n: 'null' };

/** Returns the JSON type of text, which must have no leading whitespace; undefined if text is undefined. */
export const getJSONType = (text) => text && (TYPES[text[0]] ?? 'number');

/** Returns an array's elements as JSON texts; empty for other types. */
export const getElements = (text) => (getJSONType(text) === 'array' ? splitChildren(text) : []);

/** Returns a Map from an object's keys to JSON texts; empty for other types. */
export function getMembers(text) {
  const parts = getJSONType(text) === 'object' ? splitChildren(text) : [];
  const result = new Map();
  for (let i = 0; i < parts.length; i += 2) result.set(JSON.parse(parts[i]), parts[i + 1]);
  return result;
}

/** Returns the JSON text at path, a list of member names. */
export const getPath = (text, ...path) => path.reduce((offset, name) => getMembers(offset).get(name), text.trim());

/** Renames the keys of every object in text, down to maxDepth levels below it. newNames is a Map from old to new keys. */
export function renameKeys(text, newNames, maxDepth) {
  if (newNames.size === 0 || maxDepth < 0) return text;
  const renameChild = (child) => renameKeys(child, newNames, maxDepth - 1);
  if (getJSONType(text) === 'array') return `[${getElements(text).map(renameChild)}]`;
  if (getJSONType(text) !== 'object') return text;
  return `{${[...getMembers(text)].map(([key, value]) => `${JSON.stringify(newNames.get(key) ?? key)}:${renameChild(value)}`)}}`;
}

/** Decodes a JSON string; returns undefined for other types. */
export const parseString = (text) => (getJSONType(text) === 'string' ? JSON.parse(text) : undefined);

const MAX_INDENT = 32;

/** Yields text, indented, as [text, kind] fragments. kind is undefined for punctuation. */
export function* formatFragments(text) {
  const stack = [];
  const formatNewline = () => `\n${'  '.repeat(Math.min(stack.length, MAX_INDENT))}`;
  let previous = '';
  for (const [start, end] of scanTokens(text)) {
    const c = text[start];
    const isFirstChild = previous === '{' || previous === '[';
    if (c === '}' || c === ']') {
      stack.pop();
      yield [isFirstChild ? c : formatNewline() + c];
    } else if (c === ',' || c === ':') {
      yield [c === ':' ? ': ' : c];
    } else {
      if (isFirstChild || previous === ',') yield [formatNewline()];
      if (c === '{' || c === '[') {
        stack.push(c);
        yield [c];
      } else {
        yield [text.slice(start, end), stack.at(-1) === '{' && previous !== ':' ? 'key' : getJSONType(c)];
      }
    }
    previous = c;
  }
}

export const indentJSON = (text) => Array.from(formatFragments(text), ([fragment]) => fragment).join('');
