# Adds a function, a case and a test.
printf '\nfunc Negate(a int) int { return -a }\n' >> calc.go
sed -i 's/"zero": /"less": {-1, 1, 0},\n&/' calc_test.go
printf '\nfunc TestNegate(t *testing.T) {\n\tif Negate(1) != -1 {\n\t\tt.Fail()\n\t}\n}\n' >> calc_test.go
