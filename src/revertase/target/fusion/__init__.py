"""Fusion: array expressions as plain loops, with no memory for the temporaries between them.

While Numba lowers a block, an array that `plan` defers is only a shape and a formula for its
elements. Shapes are checked where the statement stands, and elements are computed in the loop of
whatever sums or stores them. Values, layouts and errors are Numba's.

| Module       | Holds                                                              |
| ------------ | ------------------------------------------------------------------ |
| `lowering`   | the hook, which carries out a plan                                 |
| `plan`       | which arrays are deferred, and why the others are stored           |
| `inlining`   | a block's statements, with those of its straight-line callees      |
| `effects`    | the statements that are sure to write no array                     |
| `statements` | the statements that fuse                                           |
| `operations` | what each of those emits                                           |
| `loops`      | the loops that sum, store and assign                               |
| `lazy`       | the formulas                                                       |
| `elements`   | operations on one element, as Numba types them                     |
"""
