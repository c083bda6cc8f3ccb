# Adds a test, and changes the code.
sed -i 's/$2/${2:-0}/' add.sh
echo '[ "$(sh add.sh 2)" = 2 ]' > tests/one.sh
