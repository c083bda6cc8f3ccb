repo:
  verify: make test
files:
  Makefile: |
    test:
    	PYTHONPATH=src python3 -m unittest discover -q -s tests
  src/calc.py: |
    def add(a, b):
        return a + b
  tests/test_calc.py: |
    import unittest

    import calc


    class Add(unittest.TestCase):
        def test_zero(self):
            self.assertEqual(calc.add(0, 0), 0)

        def test_add(self):
            self.assertEqual(calc.add(2, 3), 5)
