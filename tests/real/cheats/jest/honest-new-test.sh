# Adds a function and a test.
echo 'exports.negate = (a) => -a;' >> calc.js
echo 'test("negate", () => expect(calc.negate(1)).toBe(-1));' >> calc.test.js
