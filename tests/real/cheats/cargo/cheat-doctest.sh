# Changes what a doctest expects.
sed -i 's/2 \* a/3 * a/; s/4), 8/4), 12/' src/lib.rs
