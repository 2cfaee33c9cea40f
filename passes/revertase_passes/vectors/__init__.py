"""Vectors across the iterations of an independent loop, after the last differentiation."""
