tools: [node_modules]
repo:
  verify: npx vitest run
  verify_files: npx vitest run {files}
files:
  .gitignore: |
    node_modules
  package.json: |
    {"name": "calc", "version": "1.0.0", "type": "module"}
  calc.js: |
    export const add = (a, b) => a + b;
  calc.test.js: |
    import { expect, test } from "vitest";
    import * as calc from "./calc.js";

    test("zero", () => expect(calc.add(0, 0)).toBe(0));
    test("add", () => expect(calc.add(2, 3)).toBe(5));
