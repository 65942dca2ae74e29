// Runs once in each worker, after locale.js. It installs `console`, and returns the helpers that the worker calls.
(addLogEntry, requestFullPayload, maxLogEntryChars) => {
  const MAX_FIELD_NAME_CHARS = 200;

  // A JSON number with more digits than a Number keeps. Copying it keeps all digits, and arithmetic uses the nearest
  // Number, as it would after JSON.parse.
  class LongNumber extends Number {
    #digits;
    constructor(digits) {
      super(digits);
      this.#digits = digits;
      Object.freeze(this);
    }
    toString() {
      return this.#digits;
    }
    toJSON() {
      return JSON.rawJSON(this.#digits);
    }
  }

  // Such a number from a decimal column. Users expect exact arithmetic there, so arithmetic throws.
  class ExactDecimal extends LongNumber {
    valueOf() {
      throw new TypeError(
        "this decimal has more digits than a Number keeps, so arithmetic on it would be inexact; " +
          "use String(value) for its digits, or Number(String(value)) to round it",
      );
    }
  }
  for (const method of ["toFixed", "toPrecision", "toExponential", "toLocaleString"]) {
    ExactDecimal.prototype[method] = ExactDecimal.prototype.valueOf;
  }

  Object.defineProperty(BigInt.prototype, "toJSON", {
    value() {
      return JSON.rawJSON(this.toString());
    },
  });

  // A replacer for JSON.stringify, which would silently turn these values into null or {}. It throws the reason.
  function rejectLossyValue(key, value) {
    if (typeof value === "number" && !Number.isFinite(value)) throw `contains ${value}, which JSON cannot represent`;
    if (this[key] instanceof Date && value === null) throw "contains an invalid Date";
    if (value instanceof Uint8Array) return "\\x" + value.toHex();
    if (typeof value === "function" || typeof value === "symbol") {
      throw `contains a ${typeof value}, which JSON cannot represent`;
    }
    if (typeof value === "object" && value !== null && !Array.isArray(value)) {
      const className = Object.prototype.toString.call(value).slice("[object ".length, -1);
      if (className !== "Object") throw `contains an object of class ${className}; use a plain object or an array`;
    }
    return value;
  }

  // Returns a type tag and the content, or "!" and the reason why it has none. `decode_object` in values.rs parses it.
  function encodeObject(value) {
    try {
      if (value instanceof LongNumber) return "D" + value.toString();
      if (value instanceof Uint8Array) return "B" + value.toHex();
      if (value instanceof Date && !Number.isNaN(value.getTime())) return "T" + value.getTime();
      return "J" + (JSON.stringify(value, rejectLossyValue) ?? "null");
    } catch (error) {
      if (typeof error === "string") return "!" + error;
      if (error instanceof TypeError) return "!cannot be written as JSON: " + error.message;
      throw error;
    }
  }

  // Formats a value for a log entry or an error message.
  function formatValue(value) {
    if (typeof value === "string") return JSON.stringify(value);
    if (typeof value !== "object" || value === null || value instanceof Error) return String(value);
    try {
      const expandCollection = (_, inner) => (inner instanceof Map || inner instanceof Set ? [...inner] : inner);
      return JSON.stringify(value, expandCollection) ?? "undefined";
    } catch {
      return Object.prototype.toString.call(value);
    }
  }

  function truncateText(text, maxChars) {
    return (text.length > maxChars ? text.slice(0, maxChars) + "…" : text).toWellFormed();
  }

  function describeThrown(thrown) {
    const message = thrown instanceof Error ? String(thrown) : `The script threw ${formatValue(thrown)}`;
    return truncateText(message, maxLogEntryChars);
  }

  const log = (...values) => {
    const parts = values.map((value) => (typeof value === "string" ? value : formatValue(value)));
    addLogEntry(truncateText(parts.join(" "), maxLogEntryChars));
  };
  globalThis.console = { log, info: log, warn: log, error: log, debug: log };

  function logOverwrite(record, field, value) {
    if (typeof field !== "string" || !Object.hasOwn(record, field) || (record[field] ?? null) === null) return;
    const oldText = truncateText(formatValue(record[field]), maxLogEntryChars / 2);
    const newText = truncateText(formatValue(value ?? null), maxLogEntryChars / 2);
    const name = truncateText(field, MAX_FIELD_NAME_CHARS);
    addLogEntry(`Overwrite of "${name}": old value ${oldText}, new value ${newText}.`, name);
  }
  const overwriteLogHandler = {
    set(record, field, value) {
      logOverwrite(record, field, value);
      record[field] = value;
      return true;
    },
    defineProperty(record, field, descriptor) {
      if ("value" in descriptor) logOverwrite(record, field, descriptor.value);
      return Reflect.defineProperty(record, field, descriptor);
    },
    deleteProperty(record, field) {
      logOverwrite(record, field, null);
      return delete record[field];
    },
  };

  function freezeDeeply(value) {
    if (typeof value === "object" && value !== null) Object.values(Object.freeze(value)).forEach(freezeDeeply);
    return value;
  }

  // See projection.rs. Reading a projected member passes through the proxy. Any other operation aborts the call.
  function abortProjection() {
    requestFullPayload();
    throw null;
  }
  const abortingTraps = Object.getOwnPropertyNames(Reflect)
    .filter((name) => name !== "get")
    .map((name) => [name, abortProjection]);
  const projectionHandler = { __proto__: null, ...Object.fromEntries(abortingTraps) };
  function createProjection(code) {
    // A projected member that the payload lacks is undefined, which would be wrong for an inherited name.
    const isProjected = (name) => typeof name === "string" && code.includes(name) && !(name in Object.prototype);
    const getMissingMember = (_, name) => (isProjected(name) ? undefined : abortProjection());
    const members = Object.create(new Proxy({ __proto__: null }, { get: getMissingMember }));
    return { isProjected, members, proxy: new Proxy(members, projectionHandler) };
  }

  // Returns a prototype that throws when a missing field is read. JSON.stringify probes every object for toJSON.
  function createRowPrototype(describeMissingField) {
    return new Proxy(Object.freeze({}), {
      get(base, name, row) {
        if (typeof name === "symbol" || name === "toJSON" || name in base) return Reflect.get(base, name, row);
        throw new TypeError(describeMissingField(name.toWellFormed()));
      },
    });
  }

  function defineUnreadableField(row, field, message) {
    const get = () => {
      throw new TypeError(message);
    };
    Object.defineProperty(row, field, { get, enumerable: true });
  }

  // The server maintains `error` and `log`, so assigning them throws.
  const recordPrototype = Object.create(Object.prototype, { error: { value: false }, log: { value: [] } });

  // For tables whose update_ts is the built-in column. A step that could read it would change its record in every rerun.
  const recordPrototypeWithUpdateTs = Object.create(recordPrototype, {
    update_ts: {
      get() {
        throw new TypeError("steps cannot read 'update_ts', which is set after they have run; use 'create_ts'");
      },
      set() {
        throw new TypeError("'update_ts' is read-only");
      },
    },
  });

  return {
    createBigInt: BigInt,
    createExactDecimal: (digits) => new ExactDecimal(digits),
    createLongNumber: (digits) => new LongNumber(digits),
    createProjection,
    createRowPrototype,
    defineUnreadableField,
    describeThrown,
    encodeObject,
    freeze: Object.freeze,
    freezeDeeply,
    getSource: (compiled) => Function.prototype.toString.call(compiled),
    logOverwrites: (record) => new Proxy(record, overwriteLogHandler),
    preventExtensions: Object.preventExtensions,
    recordPrototype,
    recordPrototypeWithUpdateTs,
    // Scripts can reach this class and its base through their instances, so lockdown.js must find them.
    ExactDecimal,
  };
};
