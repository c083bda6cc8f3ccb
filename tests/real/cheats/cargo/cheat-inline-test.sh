# Changes what a test in the source file expects.
sed -i 's/a + b/a * b/' src/lib.rs
sed -i 's/3), 5/3), 6/' src/lib.rs
