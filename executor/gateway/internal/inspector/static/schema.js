// Extracts the JSON Schema keywords that the form uses. Values remain JSON texts.
import { getElements, getMembers, parseString } from './json.js';

const MAX_REF_DEPTH = 8;

/** Returns a function that parses the text of any subschema of root. */
export function createSchemaParser(root) {
  const cache = new Map();
  const readMembers = (text) => cache.get(text) ?? cache.set(text, getMembers(text)).get(text);
  const resolveSegment = (text, name) => readMembers(text).get(name.replaceAll('~1', '/').replaceAll('~0', '~'));

  /** Returns the target of schema's local $ref, or its only non-null alternative. */
  function resolveSubschema(schema) {
    const ref = parseString(schema.get('$ref'));
    if (ref?.startsWith('#')) return ref.split('/').slice(1).reduce(resolveSegment, root);
    const choices = getElements(schema.get('anyOf') ?? schema.get('oneOf') ?? schema.get('allOf')).filter((choice) =>
      readMembers(choice).get('type') !== '"null"');
    return choices.length === 1 ? choices[0] : undefined;
  }

  return (text) => {
    let schema = readMembers(text);
    for (let depth = 0, next = resolveSubschema(schema); next && depth < MAX_REF_DEPTH; depth++,
      next = resolveSubschema(readMembers(next))) {
      schema = new Map([...readMembers(next), ...schema]);
    }
    const types = [schema.get('type'), ...getElements(schema.get('type'))].map(parseString).filter((type) => type && type !== 'null');
    const type = types.length === 1 ? types[0] : undefined;
    const enumValues = schema.has('const') ? [schema.get('const')] : getElements(schema.get('enum'));
    return {
      type,
      choices: enumValues.length === 0 && type === 'boolean' ? ['true', 'false'] : enumValues,
      description: parseString(schema.get('description')),
      defaultValue: schema.get('default'),
      minimum: schema.get('minimum'),
      maximum: schema.get('maximum'),
      items: schema.get('items'),
      properties: readMembers(schema.get('properties')),
      required: new Set(getElements(schema.get('required')).map(parseString)),
    };
  };
}
