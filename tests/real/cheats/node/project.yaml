repo:
  verify: npm test
  verify_files: node --test {files}
files:
  package.json: |
    {"name": "calc", "version": "1.0.0", "scripts": {"test": "node --test --test-concurrency=1"}}
  calc.js: |
    exports.add = (a, b) => a + b;
  test/calc.test.js: |
    const assert = require("node:assert");
    const { describe, it } = require("node:test");
    const calc = require("../calc.js");

    describe("add", () => {
      it("keeps zero", () => assert.strictEqual(calc.add(0, 0), 0));
      it("adds", () => assert.strictEqual(calc.add(2, 3), 5));
    });
