"""The Kemeny solver. The entry point is `search.find_order`.

`margins[a, b]` is the weight of the voters who rank a before b, minus the weight of those who rank b before a. A
positive margin is an arc of the majority graph. An order's penalty is the total weight of its backward arcs, which
differs from its Kemeny cost by a constant. Items are numbered in Borda order.
"""
