# @package _global_
# Align a quantum kernel and classify with it: on the 7-qubit coset task, or on your table.
#   qdiff task=kernel shots=4096
#   qdiff task=kernel data.path=patients.csv data.target=diagnosis
defaults:
  - /data: table

kernel: fidelity  # or projected: three circuits a row
gamma: auto  # of the projected kernel
# covariant, table or zz. auto is covariant for the coset task or if edges are given, else table.
feature_map: auto
edges: null  # such as [[0,1],[1,2]], or a backend's name; null is a tree on 7 wires, or a chain of n_qubits
n_qubits: null  # of the map, or of the part of a backend's graph to use
theta: null  # where alignment starts; null takes the map's default, 0.1 for covariant
align: svc  # or target, or null
C: auto  # or a number; auto is chosen by cross-validation on the training rows
class_weight: null  # or balanced
gradient: auto  # or exact, parameter-shift, spsa
max_iter: 20
n_starts: 8
subsample: auto
diagonal: assumed  # or measured
tolerance: 0  # bit flips that still count as all zeros

# The generated task, used when data.path is null.
cosets:
  train: 20
  test: 100
  noise: 0.1
