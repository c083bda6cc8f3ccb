"""Judge a change by the base's tests, test by test.

judge.py decides which runs are needed, and compare.py what they show. base_tests.py lays the base's tests over the
new code, runners.py gets each test's result out of a command, and memory.py keeps what a base gave.
"""
