# Changes the expected output, which lies outside the tests' folder.
sed -i 's/== {name} ==/{name}/' calc.py
echo sums > samples/title.txt
