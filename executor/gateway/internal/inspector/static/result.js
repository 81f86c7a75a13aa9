// Renders an MCP tool result. Links are displayed as text and never fetched.
import { h } from './dom.js';
import { formatCount, truncate } from './format.js';
import { getElements, getMembers, parseString } from './json.js';
import { renderCollapsible, renderJSONBlock, renderTextBlock } from './widgets.js';

const MAX_BLOCKS = 50;
const MEDIA_TYPE = /^(image|audio)\/[\w.+-]+$/;

function isStructured(text) {
  try {
    return /^\s*[[{]/.test(text) && Boolean(JSON.parse(text));
  } catch {
    return false;
  }
}

const renderFigure = (caption, content) => h('figure', h('figcaption', truncate(caption)), content);

function renderContentBlock(text) {
  const block = getMembers(text);
  const fields = block.has('resource') ? getMembers(block.get('resource')) : block;
  const [blockText, data, type = '', uri] = [fields.get('text'), fields.get('data') ?? fields.get('blob'), fields.get('mimeType'),
    fields.get('uri')].map(parseString);
  if (blockText !== undefined) {
    const content = isStructured(blockText) ? renderJSONBlock(blockText) : renderTextBlock(blockText);
    return uri ? renderFigure(uri, content) : content;
  }
  if (data === undefined || !MEDIA_TYPE.test(type)) return renderFigure(parseString(block.get('type')) ?? 'content', renderJSONBlock(text));
  const src = `data:${type};base64,${data}`;
  return renderFigure(uri ?? type, type.startsWith('image') ? h('img', { src, alt: 'An image from the tool' }) :
    h('audio', { src, controls: '' }));
}

/** Returns {failed, content} for a result's JSON text. */
export function renderResult(text) {
  const result = getMembers(text.trim());
  const blocks = getElements(result.get('content'));
  const structuredContent = result.get('structuredContent');
  return {
    failed: result.get('isError') === 'true',
    content: [
      blocks.slice(0, MAX_BLOCKS).map(renderContentBlock),
      blocks.length > MAX_BLOCKS && h('p.muted', `${formatCount(blocks.length - MAX_BLOCKS)} more blocks are in the raw result.`),
      structuredContent && renderFigure('structuredContent', renderJSONBlock(structuredContent)),
      blocks.length === 0 && !structuredContent && h('p.muted', 'The result is empty.'),
      renderCollapsible('Raw result', () => renderJSONBlock(text)),
    ],
  };
}
