// Runs once in each worker, after prelude.js. It freezes every object that scripts can reach, so that the result for a
// row never depends on earlier rows. `helpers` is the result of prelude.js.
(helpers) => {
  // These keep state, block, or observe garbage collection.
  const REMOVED_GLOBALS = ["Atomics", "SharedArrayBuffer", "WeakRef", "FinalizationRegistry", "queueMicrotask", "performance"];
  for (const name of REMOVED_GLOBALS) delete globalThis[name];
  delete Error.prepareStackTrace;
  delete Error.stackTraceLimit;

  // A frozen prototype would also forbid `this.name = …` in an error class, or `counts[word] = 1` when the word is
  // "constructor". An accessor redirects such an assignment to the object itself.
  const accessorValues = [];
  function allowOverrides(prototype, names) {
    for (const name of names) {
      const { value } = Object.getOwnPropertyDescriptor(prototype, name);
      if (value === undefined) continue;
      accessorValues.push(value);
      Object.defineProperty(prototype, name, {
        get: () => value,
        set(newValue) {
          if (this === prototype) throw new TypeError(`'${name}' is read-only`);
          Object.defineProperty(this, name, { value: newValue, writable: true, enumerable: true, configurable: true });
        },
      });
    }
  }
  allowOverrides(Object.prototype, Object.getOwnPropertyNames(Object.prototype));
  allowOverrides(Function.prototype, ["constructor", "toString"]);
  for (const errorClass of [Error, RangeError, ReferenceError, SyntaxError, TypeError]) {
    allowOverrides(errorClass.prototype, ["constructor", "name", "message"]);
  }
  allowOverrides(Error.prototype, ["toString"]);

  // No global name refers to the prototypes of these.
  const anonymousPrototypes = [
    function* () {},
    async function () {},
    async function* () {},
    [].values(),
    ""[Symbol.iterator](),
    "".matchAll(/./g),
    new Map().values(),
    new Set().values(),
    [].values().map(String),
    Iterator.from({ next() {} }),
    Iterator.concat?.(),
    Iterator.zip?.([]),
    Iterator.zipKeyed?.({}),
  ].map((instance) => instance && Object.getPrototypeOf(instance));

  // Iterating over a Set also visits the items that are added meanwhile.
  const reachable = new Set();
  function addReachable(value) {
    if (Object(value) === value) reachable.add(value);
  }
  for (const root of [globalThis, helpers, ...accessorValues, ...anonymousPrototypes]) addReachable(root);
  for (const object of reachable) {
    Object.freeze(object);
    addReachable(Object.getPrototypeOf(object));
    for (const key of Reflect.ownKeys(object)) {
      const { value, get, set } = Object.getOwnPropertyDescriptor(object, key);
      for (const member of [value, get, set]) addReachable(member);
    }
  }
};
