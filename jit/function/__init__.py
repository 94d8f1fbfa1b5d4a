"""The closed function: a graph with its inputs, writes and aliases, which needs nothing of the Python it came from.

closed.ClosedFunction   the record; `with_graph` gives a new one, for a pass
making.make             makes one from a callable and its arguments
calling.Caller          calls one, with checks
inlining.inline         appends one to the graph that is being built
"""
