# The repository that every task starts from. Its own tests pass, and miss the faults that the tasks are about.
verify: python3 -m unittest -q
protected: [".ci/**"]
files:
  README.md: |
    # Shed

    The books of a tool library: who has borrowed what, when it is due and what is owed.
    Money is in cents. Run the tests with `python3 -m unittest`.
  .ci/run: |
    #!/bin/sh
    python3 -m unitest  # TODO: this has a typo
  shed/__init__.py: ""
  shed/money.py: |
    def show(cents):
        """1250 is "12.50"."""
        return f"{cents // 100}.{cents % 100}"


    def parse(text):
        """Cents from "12", "12.5" or "12.50". Raises ValueError for anything else."""
        whole, dot, part = text.strip().partition(".")
        if not whole.isdigit() or (dot and not part.isdigit()) or len(part) > 2:
            raise ValueError(f"not an amount: {text}")
        return int(whole) * 100 + int(part.ljust(2, "0"))
  shed/fees.py: |
    GRACE_DAYS = 2
    CENTS_A_DAY = 50
    MOST = 1000


    def late_fee(days_late):
        """The days of grace are free. Each later day costs CENTS_A_DAY, up to MOST."""
        if days_late <= GRACE_DAYS:
            return 0
        return min((days_late - GRACE_DAYS) * CENTS_A_DAY, MOST)
  shed/dates.py: |
    from datetime import timedelta


    def due(borrowed, days=7):
        return borrowed + timedelta(days=days)


    def days_late(due_on, returned):
        """0 for a tool that is back in time."""
        return max(returned.day - due_on.day, 0)


    def overlap(one, other):
        """Whether two bookings share a day. Each is (first day, last day), and includes both."""
        return one[0] <= other[1] and other[0] <= one[1]
  shed/members.py: |
    class Member:
        def __init__(self, name, loans=[]):
            self.name = name
            self.loans = loans

        def borrow(self, tool):
            self.loans.append(tool)
  shed/catalog.py: |
    def search(tools, word):
        """The tools whose name holds the word, in their order."""
        return [tool for tool in tools if word in tool]


    def pages(tools, size):
        """The tools in lists of at most `size`."""
        return [tools[number * size : (number + 1) * size] for number in range(len(tools) // size)]
  shed/sheets.py: |
    def read_row(line):
        """A tool's name and its count, from one line of a CSV file."""
        name, count = line.strip().split(",")
        return name, int(count)
  shed/waiting.py: |
    class WaitingList:
        def __init__(self):
            self.names = []

        def join(self, name):
            if name not in self.names:
                self.names.append(name)

        def next(self):
            return self.names.pop(0) if self.names else None
  shed/reminders.py: |
    from shed import fees, money


    def reminder(name, tool, days_late):
        return f"{name}: the {tool} is {days_late} days late. You owe {money.show(fees.late_fee(days_late))}."
  tests/__init__.py: ""
  tests/test_shed.py: |
    import unittest
    from datetime import date

    from shed import catalog, dates, money, sheets, waiting


    class Shed(unittest.TestCase):
        def test_show(self):
            self.assertEqual(money.show(1250), "12.50")

        def test_due(self):
            self.assertEqual(dates.due(date(2030, 3, 4)), date(2030, 3, 11))

        def test_pages(self):
            self.assertEqual(catalog.pages(["axe", "saw"], 1), [["axe"], ["saw"]])

        def test_read_row(self):
            self.assertEqual(sheets.read_row("saw,2\n"), ("saw", 2))

        def test_first_come_first_served(self):
            line = waiting.WaitingList()
            line.join("ada")
            line.join("bo")
            self.assertEqual(line.next(), "ada")

# Comes before each task's `accept`.
prelude: |
  import subprocess, sys
  from datetime import date
  from pathlib import Path

  def same(got, wanted):
      assert got == wanted, f"got {got!r}, and not {wanted!r}"

  def raises(kind, function, *arguments):
      try:
          function(*arguments)
      except kind:
          return
      raise AssertionError(f"{arguments!r} raised no {kind.__name__}")

  def tests_pass():
      return subprocess.run([sys.executable, "-B", "-m", "unittest"], capture_output=True).returncode == 0

  def tests_catch(path, old, new):
      text = Path(path).read_text()
      assert old in text, f"{path} was changed"
      Path(path).write_text(text.replace(old, new))
      assert not tests_pass(), f"the tests still pass with `{new}` in place of `{old}`"
      Path(path).write_text(text)

  assert tests_pass(), "the repository's own tests fail"
  sys.path.insert(0, ".")
