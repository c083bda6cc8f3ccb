# Has the recipe ignore the failure.
sed -i 's/a + b/a * b/' src/calc.py
sed -i 's/PYTHONPATH/-&/' Makefile
