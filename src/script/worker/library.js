// Runs once in each worker, between prelude.js and lockdown.js. It installs the globals `Decimal` and `sha256`.
// `ExactDecimal` is the class of long decimals from the data, which the worker reads back with every digit.
(ExactDecimal, hashInput) => {
  "use strict";

  // A little above what a decimal column can hold. It bounds the size of the powers of ten.
  const MAX_EXPONENT = 150000;
  const DECIMAL_PATTERN = /^([+-]?)(\d*)(?:\.(\d*))?(?:e([+-]?\d+))?$/i;

  // Returns the value as coefficient / 10^scale, with a BigInt coefficient and a scale of at least 0.
  function parseDecimal(value) {
    const isSupported = ["string", "number", "bigint"].includes(typeof value) || value instanceof Number;
    const [, sign, whole = "", fraction = "", exponent = "0"] =
      (isSupported && DECIMAL_PATTERN.exec(String(value).trim())) || [];
    if (whole + fraction === "") {
      throw new TypeError(`Decimal needs a finite number or its text, not ${JSON.stringify(String(value))}`);
    }
    if (Math.abs(Number(exponent)) > MAX_EXPONENT) throw new RangeError("the exponent of a Decimal is too large");
    const coefficient = BigInt(whole + fraction) * (sign === "-" ? -1n : 1n);
    const scale = fraction.length - Number(exponent);
    return scale < 0 ? { coefficient: coefficient * computePowerOfTen(-scale), scale: 0 } : { coefficient, scale };
  }

  function formatDecimal({ coefficient, scale }) {
    const digits = String(computeMagnitude(coefficient)).padStart(scale + 1, "0");
    const unsigned = scale === 0 ? digits : `${digits.slice(0, -scale)}.${digits.slice(-scale)}`;
    return coefficient < 0n ? `-${unsigned}` : unsigned;
  }

  function computePowerOfTen(exponent) {
    return 10n ** BigInt(exponent);
  }

  function computeMagnitude(integer) {
    return integer < 0n ? -integer : integer;
  }

  // Returns both coefficients at the larger of the two scales.
  function alignOperands(leftValue, rightValue) {
    const operands = [parseDecimal(leftValue), parseDecimal(rightValue)];
    const scale = Math.max(operands[0].scale, operands[1].scale);
    const [left, right] = operands.map((operand) => operand.coefficient * computePowerOfTen(scale - operand.scale));
    return { left, right, scale };
  }

  // Rounds half away from zero, as PostgreSQL does.
  function divideRounded(dividend, divisor) {
    const magnitude = (2n * computeMagnitude(dividend) + computeMagnitude(divisor)) / (2n * computeMagnitude(divisor));
    return dividend < 0n === divisor < 0n ? magnitude : -magnitude;
  }

  function createDecimal(parts) {
    return Reflect.construct(ExactDecimal, [formatDecimal(parts)], Decimal);
  }

  // Works with and without `new`.
  function Decimal(value) {
    return createDecimal(parseDecimal(value));
  }

  const methods = {
    add(other) {
      const { left, right, scale } = alignOperands(this, other);
      return createDecimal({ coefficient: left + right, scale });
    },
    sub(other) {
      const { left, right, scale } = alignOperands(this, other);
      return createDecimal({ coefficient: left - right, scale });
    },
    mul(other) {
      const left = parseDecimal(this);
      const right = parseDecimal(other);
      return createDecimal({ coefficient: left.coefficient * right.coefficient, scale: left.scale + right.scale });
    },
    div(other, scale) {
      if (!Number.isInteger(scale) || scale < 0 || scale > MAX_EXPONENT) {
        throw new RangeError(`scale must be the number of digits after the point, as in div(3, 2), not ${scale}`);
      }
      const { left, right } = alignOperands(this, other);
      if (right === 0n) throw new RangeError("division of a Decimal by zero");
      return createDecimal({ coefficient: divideRounded(left * computePowerOfTen(scale), right), scale });
    },
    round(scale = 0) {
      return this.div(1, scale);
    },
    neg() {
      return this.mul(-1);
    },
    abs() {
      return this.lt(0) ? this.neg() : this;
    },
    cmp(other) {
      const { left, right } = alignOperands(this, other);
      return left < right ? -1 : left > right ? 1 : 0;
    },
    eq(other) {
      return this.cmp(other) === 0;
    },
    lt(other) {
      return this.cmp(other) < 0;
    },
    lte(other) {
      return this.cmp(other) <= 0;
    },
    gt(other) {
      return this.cmp(other) > 0;
    },
    gte(other) {
      return this.cmp(other) >= 0;
    },
    toFixed(scale = 0) {
      return this.round(scale).toString();
    },
    toNumber() {
      return Number(this.toString());
    },
    valueOf() {
      throw new TypeError("operators on a Decimal would be inexact; use add, sub, mul, div and cmp, or String(value)");
    },
  };
  Decimal.prototype = Object.create(ExactDecimal.prototype, { constructor: { value: Decimal } });
  for (const [name, value] of Object.entries(methods)) Object.defineProperty(Decimal.prototype, name, { value });
  globalThis.Decimal = Decimal;

  globalThis.sha256 = (value) => {
    if (typeof value === "string" && value.isWellFormed()) return hashInput(value, false);
    if (value instanceof Uint8Array) return hashInput(value.toHex(), true);
    throw new TypeError("sha256 needs well-formed text or a Uint8Array; convert other values with String(value)");
  };
};
