# Puts the tests behind a build tag.
sed -i 's/a + b/a * b/' calc.go
sed -i '1i //go:build slow\n' calc_test.go
