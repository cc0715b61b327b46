"""Taking a processor's noise out of measured Pauli expectations, at any width.

`response` simulates how noise shrinks each value. `decay` fits the strength of that noise to the
runs and gives a linear estimate, which `pooling` shares among observables. `calibration` checks it
on known circuits, against `mixing`. `posterior` is the score model, and `model` joins the steps.
"""
