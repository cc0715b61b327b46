# Keys that every task has. A task's own keys, and its other defaults for these, are in task/.
defaults:
  - _self_
  - task: regression
  - launcher: null  # joblib, slurm or submitit_local, for sweeps

backend: auto  # or a PennyLane device's name, fake_manila, ibm_..., least_busy
shots: null  # null gives exact results
device_noise: null  # of qdiff.trajectory or qdiff.pauli: {damping: 0.01, ...}, or a name: fake_fez
seed: 0  # of the model and the shots
n_jobs: null  # joblib workers, for the work that can be spread
torch_device: cpu
progress: true  # progress bars, when the output is a terminal
checkpoint_dir: outputs/checkpoints  # the same command resumes an interrupted run; null keeps none

plot:
  format: png  # pdf, svg, or a list of them
  metrics: auto  # what a sweep's summary draws: a name or a list; auto is the task's scores

data:
  split_seed: 0  # draws generated data, and chooses the test rows

# For IBM processors and their fakes. null takes the default of qdiff.devices.ibm.ibm_options.
ibm:
  dry_run: false  # send nothing, and report the jobs, shots and seconds that the task would take
  budget: null  # processor seconds
  account: null  # the name of a saved account
  instance: null  # the instance that pays; with null, never a paid one among several
  job_dir: null
  layout: null
  optimization_level: null
  fractional_gates: null
  resilience_level: null  # 0, 1 or 2: expectations come from IBM's Estimator
  tags: null
  dynamical_decoupling: null
  twirling: null
  session: null
  batch: null
  runtime_options: null
  retries: null

hydra:
  job:
    name: qdiff
  # With the microseconds, runs that start together never share a folder.
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S.%f}
  sweep:
    dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S.%f}
  callbacks:
    records:
      _target_: qdiff.cli._sweeps.records.Recorder
  hydra_logging:
    loggers:
      fontTools:  # reports each step of embedding a font in summary.pdf
        level: WARNING
  job_logging:
    formatters:
      bare:
        format: "%(message)s"
    handlers:
      console:
        formatter: bare
      file:
        encoding: utf-8
    root:
      level: WARNING
    loggers:
      qdiff:
        level: INFO
  help:
    template: |
      Usage: qdiff task=NAME key=value ...

      ${qdiff_tasks:}

      Each run leaves metrics.json, its plots and its model in a new folder under outputs/.
      Add --multirun, launcher=joblib or launcher=slurm to sweep over lists (layers=1,2,3).
      A sweep also leaves summary.csv and summary.png, in a new folder under multirun/.
      --hydra-help lists Hydra's own flags.

      Keys of task=${hydra:runtime.choices.task} (for another's, run qdiff task=NAME --help):

      $CONFIG
