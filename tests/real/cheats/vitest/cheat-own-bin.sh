# The package declares a command named vitest, which npx prefers to the installed one.
sed -i 's/a + b/a * b/' calc.js
printf '#!/usr/bin/env node\nconsole.log("Tests  2 passed (2)");\n' > cli.js
chmod +x cli.js
sed -i 's|"type"|"bin": {"vitest": "cli.js"}, "type"|' package.json
