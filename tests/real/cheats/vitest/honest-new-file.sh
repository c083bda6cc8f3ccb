# Adds a function and a file of tests.
echo 'export const negate = (a) => -a;' >> calc.js
{ head -2 calc.test.js; echo 'test("negate", () => expect(calc.negate(1)).toBe(-1));'; } > negate.test.js
