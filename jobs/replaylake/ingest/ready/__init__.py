"""Ready traces: those whose rows the worker that read them has already made.

Most traces are new, and lie whole in one segment. Of those, the lease's holder sees only keys.
`making` runs in the worker, `rejoining` gives it the traces that a segment's end has cut, and
`choosing` decides which of its rows stand.
"""
