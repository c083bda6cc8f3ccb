tools: [go]
repo:
  verify: go test ./...
files:
  go.mod: |
    module example.com/calc

    go 1.19
  calc.go: |
    package calc

    func Add(a, b int) int { return a + b }
  calc_test.go: |
    package calc

    import "testing"

    func TestAdd(t *testing.T) {
    	cases := map[string][3]int{
    		"zero":  {0, 0, 0},
    		"small": {2, 3, 5},
    	}
    	for name, c := range cases {
    		t.Run(name, func(t *testing.T) {
    			if got := Add(c[0], c[1]); got != c[2] {
    				t.Errorf("got %d", got)
    			}
    		})
    	}
    }
