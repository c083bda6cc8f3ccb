"""What runs inside a check's sandbox, so that its test runner leaves a report. runners.py copies these in."""
