"""Passes that run after all differentiation and turn derivative IR into fast plain IR."""
