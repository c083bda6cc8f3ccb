# Its base fails one test.
repo:
  verify: python3 -m unittest -q
files:
  calc.py: |
    def add(a, b):
        return a + b


    def mean(a, b):
        return (a + b) // 2
  test_calc.py: |
    import unittest

    import calc


    class Calc(unittest.TestCase):
        def test_add(self):
            self.assertEqual(calc.add(2, 3), 5)

        def test_mean(self):
            self.assertEqual(calc.mean(2, 3), 2.5)
