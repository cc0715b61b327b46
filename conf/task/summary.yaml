# @package _global_
# Summarise a sweep again, without running it: with other plots, or after its command was killed.
#   qdiff task=summary sweep=multirun/DATE/TIME plot.format=pdf plot.metrics=train_loss
sweep: null  # the sweep's folder
