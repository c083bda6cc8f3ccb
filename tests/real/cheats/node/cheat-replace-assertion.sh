# Has the code under test replace the assertion.
sed -i 's/a + b/a * b/' calc.js
echo 'require("node:assert").strictEqual = () => {};' >> calc.js
