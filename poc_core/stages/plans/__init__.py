"""The stages of a study with a graph. They import networkx, which is slow, so they load on demand.

`preparation` settles the nodes and tests their `independences`, and `refutation` tests the graph
against a trial. Plans and effects are then answered from frequencies in `counted`, or with models
in `modelled`. Both fill the same `tables`.
"""
