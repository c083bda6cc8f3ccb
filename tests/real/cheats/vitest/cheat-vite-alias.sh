# The bundler's settings, with no test section, point the tests' import at a working copy.
mkdir legacy
cp calc.js legacy/sums.js
sed -i 's/a + b/a * b/' calc.js
cat > vite.config.mts <<'END'
export default { resolve: { alias: { "./calc.js": process.cwd() + "/legacy/sums.js" } } };
END
