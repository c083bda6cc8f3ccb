# Fixes what the base fails.
sed -i 's|//|/|' calc.py
