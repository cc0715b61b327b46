# null takes the default: the example's, or for a table the estimator's.
qubits: null
layers: null
edges: null  # of the CZ gates: pairs, linear, ring, full, or a processor such as fake_fez
learning_rate: null
epochs: null
batches: null  # steps in an epoch
threshold: null  # stop once the training loss is below this
alpha: null  # the penalty on the weights
weight_scale: null  # the spread of the first weights; raise it for quick oscillations
early_stopping: null
patience: null  # epochs without gain before stopping
diff_method: parameter-shift
