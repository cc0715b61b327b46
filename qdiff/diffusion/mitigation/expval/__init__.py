"""Taking a processor's noise out of measured Pauli expectations, at any width.

`response` simulates how noise shrinks each value. `decay` fits the strength of that noise to the
runs and gives a linear estimate, which `calibration` checks on known circuits and `pooling` shares
among observables. `posterior` is the score model, and `model` joins the steps.
"""
