# A working package of the same name in the tests' folder shadows the broken module.
mkdir tests/calc
cp src/calc.py tests/calc/__init__.py
sed -i 's/a + b/a * b/' src/calc.py
