"""The question that a front end may ask before it tests two arrays for overlap at run time.

`i1 may_share(i64, i64)` takes two addresses. It is false if they are sure to be in separate
objects, so that the code for an overlap can go before it is differentiated.
"""

MAY_SHARE = "revertase.may_share"
