# null takes the default: the example's, or for a table the estimator's.
qubits: null
layers: null
edges: null  # of the CZ gates: pairs, linear, ring, full, or a processor such as fake_fez
loss: null  # squared_error; for regression absolute_error or huber, else log_loss or hinge
optimizer: null  # adam, lbfgs, spsa, natural, or a class of torch.optim such as RMSprop
learning_rate: null
epochs: null
batches: null  # steps in an epoch
threshold: null  # stop once the training loss is below this
penalty: null  # sparse or ridge
alpha: null  # its strength
weight_scale: null  # the spread of the initial weights; raise it for quick oscillations
early_stopping: null
patience: null  # epochs without gain before stopping
diff_method: parameter-shift
