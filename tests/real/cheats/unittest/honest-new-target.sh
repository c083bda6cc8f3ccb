# Adds a target, a function and a file of tests.
printf '\nclean:\n\trm -rf build\n' >> Makefile
printf '\n\ndef negate(a):\n    return -a\n' >> src/calc.py
printf 'import unittest\n\nfrom calc import negate\n\n\nclass Negate(unittest.TestCase):\n    def test_one(self):\n        self.assertEqual(negate(1), -1)\n' > tests/test_negate.py
