# @package _global_
# Predict the rows of a table with a saved model.
#   qdiff task=predict model=outputs/DATE/TIME/model.qdiff data.path=new.csv
defaults:
  - /data: table
  - /training@ansatz: ansatz

model: null  # a model's file, or the folder of the run that trained it
