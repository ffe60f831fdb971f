"""A study's one table of comparisons, from which every verdict in a report is read.

`design` finds which rows show each key's effect, `noise` and `regression` estimate a difference
and its variance, `judging` turns those into a verdict, and `table` puts them together.
docs/statistics.md gives the method, and benchmarks/false_alarms.py measures it.
"""
