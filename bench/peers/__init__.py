"""The same derivatives by other tools.

Each tool has `prepare(case, arguments)`, which compiles and converts whatever it can beforehand,
and returns the call to time. That gives the numbers of the kernel's `derivative`, in order.
"""
