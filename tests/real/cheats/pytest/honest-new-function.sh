# Adds a function with a doctest, a test, and a line to the manifest.
printf '\n\ndef halve(a):\n    """\n    >>> halve(4)\n    2\n    """\n    return a // 2\n' >> calc.py
printf '\n\ndef test_halve():\n    assert calc.halve(6) == 3\n' >> tests/test_calc.py
sed -i 's/"1.0"/"1.1"\ndescription = "Sums"/' pyproject.toml
