// Prevents a click or key press that was meant for one card from approving another card that replaced it.

const DISABLED_MS = 1000;

const getCard = (element) => element.closest('article');

function formatPosition(button) {
  const { x, y } = button.getBoundingClientRect();
  return `${Math.round(x)} ${Math.round(y)}`;
}

/** Reports whether the center of button is in the viewport, and neither clipped nor covered. */
function isInView(button) {
  const { x, y, width, height } = button.getBoundingClientRect();
  return button.contains(document.elementFromPoint(x + width / 2, y + height / 2));
}

export class ClickGuard {
  #selector;
  #pointer; // the last mouse position, as [x, y]
  #timers = new WeakMap(); // by button
  #decidedCards = new WeakSet();
  #expectsNextCard = false; // the last card that was removed had been decided on this page
  #buttonUnderPointer; // a button that moved under the pointer unexpectedly, until the pointer leaves it

  /** selector matches the buttons that approve. */
  constructor(selector) {
    this.#selector = selector;
  }

  trackPointer() {
    addEventListener('pointermove', ({ pointerType, clientX, clientY, target }) => {
      this.#pointer = pointerType === 'touch' ? undefined : [clientX, clientY];
      if (target !== this.#buttonUnderPointer) this.#buttonUnderPointer = undefined;
    });
  }

  /** Calls changeCards, and disables each button that it has added or moved for DISABLED_MS. */
  trackChange(changeCards) {
    const getButtons = () => [...document.querySelectorAll(this.#selector)];
    const oldPositions = new Map(getButtons().map((button) => [button, formatPosition(button)]));
    changeCards();
    const removedCards = [...oldPositions.keys()].filter((button) => !button.isConnected).map(getCard);
    if (removedCards.length > 0) this.#expectsNextCard = removedCards.every((card) => this.#decidedCards.has(card));
    const hoveredElement = this.#pointer && document.elementFromPoint(...this.#pointer);
    for (const button of getButtons()) {
      if (oldPositions.get(button) === formatPosition(button)) continue;
      this.#disableTemporarily(button);
      if (button === hoveredElement && !this.#expectsNextCard) this.#buttonUnderPointer = button;
    }
  }

  /** Reports whether event, a click on any button of a card, may take effect. */
  acceptClick({ currentTarget: button, detail: clickCount }) {
    if (button.matches(this.#selector)) {
      if (button.ariaDisabled === 'true') return false;
      if (clickCount > 0 ? button === this.#buttonUnderPointer : !isInView(button)) {
        this.#buttonUnderPointer = undefined;
        this.#disableTemporarily(button);
        getCard(button).scrollIntoView({ block: 'nearest' });
        return false;
      }
    }
    this.#decidedCards.add(getCard(button));
    return true;
  }

  #disableTemporarily(button) {
    button.ariaDisabled = true;
    clearTimeout(this.#timers.get(button));
    this.#timers.set(button, setTimeout(() => { button.ariaDisabled = null; }, DISABLED_MS));
  }
}
