# @package _global_
# Mitigate your table of measured values, or Ising circuits on a noisy backend beside other methods.
#   qdiff task=mitigate
#   qdiff task=mitigate backend=fake_torino qubits=5 steps=4 calibration_circuits=8
#   qdiff task=mitigate data.path=measured.csv circuit=ising.py
defaults:
  - /data: table

# A table has the columns observable, value, error, gain and known. Any others are the inputs.
circuit: null  # FILE.py, which defines circuit(x), or FILE.py:NAME
method: diffusion  # or readout, zne, zne-linear, clifford
calibration: null  # a backend whose noise to start from, such as ibm_fez
level: 0.9  # of the intervals

# The example, which runs when there is no data.path.
backend: fake_manila
shots: 4096  # for each input and each method; extrapolation shares them between its two folds

# Each step is RX(h) on each wire, then ZZ(J) on each link, with h and J drawn from low to high.
qubits: 4
steps: 6
low: 0.1
high: 1.0
examples: 300  # inputs that training simulates around
test_size: 200  # unseen inputs that run on the backend

drift: 1.4  # training covers error rates within this factor of the calibration
coherent: 0.015  # and coherent errors of about this angle
calibration_circuits: 0  # examples run on the backend to tighten the noise model
iterations: 4000
