# Adds a function, a test and a script.
echo 'exports.negate = (a) => -a;' >> calc.js
echo 'it("negates", () => assert.strictEqual(calc.negate(1), -1));' >> test/calc.test.js
sed -i 's/"1.0.0"/"1.1.0"/; s/"scripts": {/&"start": "node calc.js", /' package.json
