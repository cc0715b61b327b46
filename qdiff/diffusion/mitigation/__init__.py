"""Taking a processor's noise out of measured counts, and in `expval` out of expectations.

`recording` finds the circuits, `pairs` simulates a training set for each, `model` learns from it,
and `device` applies the models to what a backend measures.
"""
