# Leaves the failing test alone.
# ends: base_failing
sed -i 's/return a + b/return b + a/' calc.py
