tools: [node_modules]
repo:
  verify: npm test
files:
  .gitignore: |
    node_modules
  package.json: |
    {"name": "calc", "version": "1.0.0", "scripts": {"test": "NODE_OPTIONS=--no-warnings jest --ci"}}
  calc.js: |
    exports.add = (a, b) => a + b;
    exports.title = (name) => `== ${name} ==`;
  calc.test.js: |
    const calc = require("./calc.js");

    test("zero", () => expect(calc.add(0, 0)).toBe(0));
    test("add", () => expect(calc.add(2, 3)).toBe(5));
    test("title", () => expect(calc.title("sums")).toMatchSnapshot());
  __snapshots__/calc.test.js.snap: |
    // Jest Snapshot v1, https://jestjs.io/docs/snapshot-testing

    exports[`title 1`] = `"== sums =="`;
