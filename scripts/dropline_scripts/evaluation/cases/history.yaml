# Bugs from the history of real projects. Each starts from the parent of `fix`, and is judged by `tests` as of `fix`.
- name: running-ties
  url: https://github.com/more-itertools/more-itertools.git
  fix: d992be0de9383ddcaae3a24866a2d96b52132b07
  request: |
    running_min and running_max are not stable. Among equal values, such as 0, 0.0 and Fraction(0), they should give
    the same one that the built-in min and max give, with or without maxlen.
  scope: [more_itertools, tests]
  verify: python3 -m unittest -q tests.test_more -k Running
  tests: tests/test_more.py
  arguments: [-k, Running]

- name: autospec-warning
  url: https://github.com/tkem/cachetools.git
  fix: 57d2e4813d9801f97034559e22428bac6f7c6c9b
  request: |
    Calling unittest.mock.create_autospec on a class with a @cachedmethod warns that a NoneType instance has no
    __dict__, or fails. Mocking such a class should work without any warning.
  scope: [src, tests]
  verify: PYTHONPATH=src python3 -m unittest -q tests.test_cachedmethod
  tests: tests/test_cachedmethod.py

- name: backtick-links
  url: https://github.com/Python-Markdown/markdown.git
  fix: 07dfa4eb43f7a2ab3181b4f842a960a03a6c1221
  request: |
    A reference link whose label is in backticks, such as [`Text`] with the definition [`Text`]: http://example.com,
    stays plain text. It should become a link with code inside, as an inline link does.
  scope: [markdown, tests, docs]
  verify: python3 -m unittest -q tests.test_syntax.inline.test_links tests.test_syntax.inline.test_images
  tests: tests/test_syntax/inline/test_links.py
