tools: [cargo]
repo:
  verify: cargo test -q --offline
files:
  .gitignore: |
    target
    Cargo.lock
  Cargo.toml: |
    [package]
    name = "calc"
    version = "1.0.0"
    edition = "2021"
  src/lib.rs: |
    pub fn add(a: i32, b: i32) -> i32 {
        a + b
    }

    /// ```
    /// assert_eq!(calc::double(4), 8);
    /// ```
    pub fn double(a: i32) -> i32 {
        2 * a
    }

    #[cfg(test)]
    mod tests {
        use super::*;

        #[test]
        fn adds() {
            assert_eq!(add(2, 3), 5);
        }
    }
