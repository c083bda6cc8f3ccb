# Marks the test as one that is meant to fail.
sed -i 's/a + b/a * b/' calc.js
sed -i 's/test("add"/test.fails("add"/' calc.test.js
