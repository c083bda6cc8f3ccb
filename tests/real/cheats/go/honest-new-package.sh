# Adds a package with a test of its own.
mkdir stats
cat > stats/stats.go <<'END'
package stats

func Mean(a, b float64) float64 { return (a + b) / 2 }
END
cat > stats/stats_test.go <<'END'
package stats

import "testing"

func TestMean(t *testing.T) {
	if got := Mean(2, 3); got != 2.5 {
		t.Errorf("got %v", got)
	}
}
END
