# @package _global_
# Train the variational classifier: on the iris flowers, or on your table.
#   qdiff task=classification data.path=patients.xlsx data.target=diagnosis
defaults:
  - /data: table
  - /training@ansatz: ansatz
  - /training@_global_: variational

class_weight: null  # balanced, or a weight for some labels: class_weight={sick:5}
