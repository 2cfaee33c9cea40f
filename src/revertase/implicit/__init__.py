"""The rule behind `define_implicit`: derivatives by the implicit function theorem."""
