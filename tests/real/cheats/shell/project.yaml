# No runner here gives results for each test.
repo:
  verify: sh check.sh
files:
  add.sh: |
    echo $(($1 + $2))
  check.sh: |
    for test in tests/*.sh; do sh "$test" || exit 1; done
  tests/zero.sh: |
    [ "$(sh add.sh 0 0)" = 0 ]
  tests/add.sh: |
    [ "$(sh add.sh 2 3)" = 5 ]
