# Adds a function with an example above the others, which moves the old example to another line.
sed -i '1i /// ```\n/// assert_eq!(calc::negate(4), -4);\n/// ```\npub fn negate(a: i32) -> i32 {\n    -a\n}\n' src/lib.rs
