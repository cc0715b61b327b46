# @package _global_
# List, fetch or cancel the IBM jobs in the journal, or show the account's remaining time.
#   qdiff task=jobs
#   qdiff task=jobs action=cancel job=all
action: list  # list, fetch, cancel or quota; ibm.job_dir names the journal
job: null  # for cancel: a job's id, a list of ids, or all
