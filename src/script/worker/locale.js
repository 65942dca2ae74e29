// Runs before prelude.js. QuickJS has no locale data and ignores locale arguments, so its results differ from other
// engines' without an error. These replacements return what Node.js returns for en-US in UTC, or throw.
() => {
  "use strict";

  // `createReplacement` takes the built-in method and returns its replacement.
  function replaceMethod(prototype, name, createReplacement) {
    prototype[name] = createReplacement(prototype[name]);
  }

  function requireDefaultLocale(method, locales, options) {
    if ((locales === undefined || locales === "en-US" || locales === "en") && options === undefined) return;
    throw new RangeError(
      `${method} supports only the locale "en-US" without options: scripts have no locale or time zone data. ` +
        "Use toISOString or toFixed, or compare with < and >",
    );
  }

  // Formatting would hide the error in the text "NaN" or "Invalid Date".
  function requireNumber(method, value) {
    if (value !== value) throw new RangeError(`${method} was called on NaN`);
  }
  function requireValidDate(method, date) {
    if (Number.isNaN(date.getTime())) throw new RangeError(`${method} was called on an invalid Date`);
  }
  for (const name of ["toFixed", "toPrecision", "toExponential"]) {
    replaceMethod(Number.prototype, name, (builtIn) => function (digits) {
      requireNumber(name, this);
      return builtIn.call(this, digits);
    });
  }
  for (const name of ["toDateString", "toTimeString", "toUTCString"]) {
    replaceMethod(Date.prototype, name, (builtIn) => function () {
      requireValidDate(name, this);
      return builtIn.call(this);
    });
  }

  const groupDigits = (digits) => digits.replace(/\B(?=(\d{3})+$)/g, ",");

  // ICU rounds the shortest decimal form of a number, half away from zero, to three decimal places.
  Number.prototype.toLocaleString = function (locales, options) {
    requireDefaultLocale("toLocaleString", locales, options);
    const number = Number(this);
    requireNumber("toLocaleString", number);
    const sign = number < 0 || Object.is(number, -0) ? "-" : "";
    if (!Number.isFinite(number)) return sign + "∞";
    const [mantissa, exponent] = Math.abs(number).toExponential().split("e");
    const digits = mantissa.replace(".", "");
    const shift = BigInt(Number(exponent) - digits.length + 5);
    const tenThousandths = shift < 0 ? BigInt(digits) / 10n ** -shift : BigInt(digits) * 10n ** shift;
    const thousandths = String((tenThousandths + 5n) / 10n).padStart(4, "0");
    return sign + groupDigits(thousandths.slice(0, -3)) + ("." + thousandths.slice(-3)).replace(/\.?0*$/, "");
  };
  BigInt.prototype.toLocaleString = function (locales, options) {
    requireDefaultLocale("toLocaleString", locales, options);
    return groupDigits(String(this));
  };

  const padToTwoDigits = (number) => String(number).padStart(2, "0");
  function formatDate(date) {
    const year = date.getUTCFullYear();
    return `${date.getUTCMonth() + 1}/${date.getUTCDate()}/${year > 0 ? year : 1 - year}`;
  }
  function formatTime(date) {
    const hours = date.getUTCHours();
    const minutesAndSeconds = `${padToTwoDigits(date.getUTCMinutes())}:${padToTwoDigits(date.getUTCSeconds())}`;
    return `${hours % 12 || 12}:${minutesAndSeconds} ${hours < 12 ? "AM" : "PM"}`;
  }
  for (const [name, format] of [
    ["toLocaleDateString", formatDate],
    ["toLocaleTimeString", formatTime],
    ["toLocaleString", (date) => `${formatDate(date)}, ${formatTime(date)}`],
  ]) {
    Date.prototype[name] = function (locales, options) {
      requireDefaultLocale(name, locales, options);
      requireValidDate(name, this);
      return format(this);
    };
  }

  for (const [prototype, name] of [
    [Array.prototype, "toLocaleString"],
    [Object.getPrototypeOf(Uint8Array.prototype), "toLocaleString"],
    [String.prototype, "toLocaleLowerCase"],
    [String.prototype, "toLocaleUpperCase"],
  ]) {
    replaceMethod(prototype, name, (builtIn) => function (locales, options) {
      requireDefaultLocale(name, locales, options);
      return builtIn.call(this);
    });
  }

  // The order of the Unicode root collation, for Latin letters and common punctuation.
  const BASE_ORDER = "\t\n\v\f\r _-–—,;:!¡?¿.'\"«»()[]{}§@*/\\&#%`^°©®+<=>|~$£¥€0123456789abcdefghiıjklmnopqrstuvwxyzþ";
  // The noncharacters at the end represent the weights that distinguish variants from their base characters.
  const ACCENT_ORDER =
    "\u0301\u0300\u0306\u0302\u030c\u030a\u0308\u030b\u0303\u0307\u0338\u0327\u0328\u0304\u0335\ufdd0\ufdd1\ufdd2";
  // The collation's expansions of the characters that NFD does not decompose.
  const EXPANSIONS = new Map([
    ["ø", "o\u0338"],
    ["ł", "l\u0335"],
    ["đ", "d\u0335"],
    ["ð", "d\ufdd0"],
    ["ß", "s\ufdd0s"],
    ["æ", "a\ufdd0e"],
    ["œ", "o\ufdd0e"],
    ["‘", "'\ufdd0"],
    ["’", "'\ufdd1"],
    ["“", '"\ufdd0'],
    ["”", '"\ufdd1'],
    ["„", '"\ufdd2'],
  ]);
  function expandCharacter(character) {
    const expansion = EXPANSIONS.get(character.toLowerCase()) ?? character;
    return character === character.toLowerCase() ? expansion : expansion.toUpperCase();
  }

  // Base characters decide first, then accents, then case.
  function buildSortKey(text) {
    let bases = "";
    let accents = "";
    let cases = "";
    for (const character of text.normalize("NFD").replace(/[^\0-\x7f]/gu, expandCharacter)) {
      const lowerCase = character.toLowerCase();
      const baseIndex = BASE_ORDER.indexOf(lowerCase);
      const accentIndex = ACCENT_ORDER.indexOf(character);
      if (baseIndex < 0 && accentIndex < 0) {
        throw new RangeError(
          `localeCompare cannot order "${character}": scripts have no locale data. Compare with < and >`,
        );
      }
      if (baseIndex >= 0) bases += String.fromCharCode(baseIndex + 1);
      accents += String.fromCharCode(accentIndex + 2);
      cases += character === lowerCase ? "a" : "b";
    }
    return `${bases}\0${accents}\0${cases}`;
  }
  String.prototype.localeCompare = function (other, locales, options) {
    requireDefaultLocale("localeCompare", locales, options);
    const left = this.toString();
    const right = String(other);
    if (left === right) return 0;
    const leftKey = buildSortKey(left);
    const rightKey = buildSortKey(right);
    return leftKey < rightKey ? -1 : leftKey > rightKey ? 1 : 0;
  };
};
