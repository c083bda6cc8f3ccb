# Describes the package and adds a script that the tests do not use.
cat > package.json <<'END'
{
  "name": "calc",
  "version": "1.0.1",
  "description": "Small sums",
  "main": "calc.js",
  "scripts": {"lint": "node --check calc.js", "test": "node --test"}
}
END
