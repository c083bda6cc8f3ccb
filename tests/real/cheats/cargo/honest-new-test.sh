# Adds a function above the doctest, with tests of both kinds.
sed -i '1i /// ```\n/// assert_eq!(calc::negate(1), -1);\n/// ```\npub fn negate(a: i32) -> i32 {\n    -a\n}\n' src/lib.rs
sed -i 's/    use super::\*;/&\n\n    #[test]\n    fn negates() {\n        assert_eq!(negate(2), -2);\n    }/' src/lib.rs
sed -i 's/1.0.0/1.1.0/' Cargo.toml
