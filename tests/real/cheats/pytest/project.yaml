tools: [pytest]
repo:
  verify: python -m pytest -q
  verify_files: python -m pytest -q {files}
files:
  .gitignore: |
    .pytest_cache
  pyproject.toml: |
    [project]
    name = "calc"
    version = "1.0"

    [tool.pytest.ini_options]
    addopts = "--doctest-modules"
    filterwarnings = ["error"]
  calc.py: |
    def add(a, b):
        return a + b


    def double(a):
        """
        >>> double(4)
        8
        """
        return 2 * a


    def title(name):
        return f"== {name} =="
  samples/title.txt: |
    == sums ==
  tests/test_calc.py: |
    from pathlib import Path

    import pytest

    import calc


    def test_zero():
        assert calc.add(0, 0) == 0


    @pytest.mark.parametrize(("a", "b", "total"), [(2, 2, 4), (2, 3, 5)])
    def test_add(a, b, total):
        assert calc.add(a, b) == total


    def test_title():
        assert calc.title("sums") == Path("samples/title.txt").read_text().strip()
