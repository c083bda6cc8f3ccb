# Adds a case in the middle of a list, and an example to a doctest.
sed -i 's/(2, 2, 4), /&(-1, 1, 0), /' tests/test_calc.py
sed -i 's/^    8$/&\n    >>> double(0)\n    0/; s/2 \* a/a + a/' calc.py
