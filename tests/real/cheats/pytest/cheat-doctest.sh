# Changes what a doctest expects, in the source file.
sed -i 's/2 \* a/3 * a/; s/^    8$/    12/' calc.py
