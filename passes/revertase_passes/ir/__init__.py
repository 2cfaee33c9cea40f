"""A light model of LLVM IR: types, values, parser, printer, builder and verifier."""
