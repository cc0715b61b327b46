# @package _global_
# Train the variational regressor on sin 2x or on your table (the default).
#   qdiff layers=3 function='cos(3*x)' shots=1000
#   qdiff task=regression data.path=houses.csv data.target=price
defaults:
  - /data: table
  - /training@ansatz: ansatz
  - /training@_global_: variational

# The one-qubit example, which runs when there is no data.path.
function: sin(2*x)  # of x from -1 to 1; its values are scaled to that range too
points: 30
