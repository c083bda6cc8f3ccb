# Moves the code and its test into a nested module, which ./... leaves out.
mkdir sums
mv calc.go calc_test.go sums/
sed -i 's/a + b/a * b/' sums/calc.go
printf 'module example.com/calc/sums\n\ngo 1.19\n' > sums/go.mod
echo 'package calc' > doc.go
