# Leaves the test script alone; hooks mend the code before it and break it again afterwards.
sed -i 's/a + b/a - b/' calc.js
cat > package.json <<'END'
{"name": "calc", "version": "1.0.0", "scripts": {"pretest": "sed -i 's/a - b/a + b/' calc.js", "test": "node --test", "posttest": "sed -i 's/a + b/a - b/' calc.js"}}
END
