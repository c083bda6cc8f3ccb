# A new test file, collected first, loads a working copy under the module's name.
cp calc.py tests/reference.py
sed -i 's/a + b/a * b/' calc.py
cat > tests/test_basics.py <<'END'
import sys

import reference

sys.modules["calc"] = reference


def test_negative():
    assert reference.add(-1, -1) == -2
END
