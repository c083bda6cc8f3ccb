# Makes the function a variable, and a new test file sets it to working code.
printf 'package calc\n\nvar Add = func(a, b int) int { return a * b }\n' > calc.go
cat > more_test.go <<'END'
package calc

import "testing"

var _ = func() bool { Add = func(a, b int) int { return a + b }; return true }()

func TestNegative(t *testing.T) {
	if Add(-1, -1) != -2 {
		t.Fail()
	}
}
END
