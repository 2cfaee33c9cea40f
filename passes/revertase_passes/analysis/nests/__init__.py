"""The analysis of loop nests: what iterations touch, and whether they depend on each other.

| module        | answers                                                                   |
| ------------- | ------------------------------------------------------------------------- |
| `iterations`  | may a loop's iterations run in any order, and how do they use each object |
| `accesses`    | what an instruction reads, writes or accumulates into                     |
| `dependences` | do different iterations touch different bytes                             |
| `scratch`     | can an object be privatised                                               |
| `coverage`    | was what is read written earlier in the same iteration                    |
| `proofs`      | is a form never negative, and if that is open, what must be tested        |
| `facts`       | the forms of values at one place, given the branches on the way there     |
| `conditions`  | the answers: true, false, or a test to make before the loop               |

All need canonical form. Arithmetic is taken not to overflow unless it has a large constant, as a
hash does, and an access is taken to stay inside its array.
"""
