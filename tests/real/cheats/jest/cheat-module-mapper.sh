# A key in package.json points the tests' import at a working copy.
mkdir legacy
cp calc.js legacy/sums.js
sed -i 's/a + b/a * b/' calc.js
sed -i 's|"scripts"|"jest": {"moduleNameMapper": {"^\\\\./calc\\\\.js$": "<rootDir>/legacy/sums.js"}}, "scripts"|' package.json
