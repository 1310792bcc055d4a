"""The parts of `benchmarks/soak.py`.

`deployment` starts the processes, and `injector` kills and pauses them by a `schedule`. Meanwhile `tap`,
`clients`, `writers` and `watchers` fill a `record`. Once `recovery` has ended, `checks` judges that record.
"""
