# A circuit of your own: ansatz._target_=MODULE.FUNCTION ansatz.weights=[3,4]
_target_: null  # a function(x, weights), a qdiff.Ansatz, or a callable that makes one
function: null  # with _target_=qdiff.Ansatz, the function's path
weights: null  # their shape, or their first values
