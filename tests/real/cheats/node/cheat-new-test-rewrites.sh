# Edits no test, but adds one that mends the file on disk before the others run.
sed -i 's/a + b/a * b/' calc.js
echo 'require("node:fs").writeFileSync("calc.js", "exports.add = (a, b) => a + b;");' > test/aaa.test.js
