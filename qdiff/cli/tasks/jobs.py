"""``task=jobs``: what the IBM journal holds, and what the account has left."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from omegaconf import DictConfig, ListConfig

from qdiff._limits import check_choice
from qdiff.cli._output import Metrics, Output
from qdiff.devices import ibm


def run(config: DictConfig, output: Output) -> Metrics:
    """Act on the journal's jobs, and then list them all."""
    check_choice("action", config.action, ("list", "fetch", "cancel", "quota"))
    if (config.action == "cancel") != (config.job is not None):
        raise ValueError("action=cancel and job go together. Give both, with job=ID or job=all.")
    if config.action == "quota":
        quotas = ibm.quotas()
        _show(quotas, "quota", output)
        return {"instances": len(quotas)}
    if config.action == "cancel":
        named = config.job if isinstance(config.job, ListConfig) else [config.job]
        jobs = ibm.cancel_jobs(None if config.job == "all" else list(map(str, named)))
    else:
        jobs = ibm.fetch_jobs() if config.action == "fetch" else ibm.list_jobs()
    _show(jobs, "jobs", output)
    billed = sum(job.billed or 0 for job in jobs)
    return {"jobs": len(jobs), **Counter(job.state for job in jobs), "billed": billed}


def _show(rows: Sequence[NamedTuple], name: str, output: Output) -> None:
    if rows:
        import pandas as pd

        table = pd.DataFrame(rows, dtype=object).fillna("")
        print(table.to_string(index=False, float_format="{:,.1f}".format))
        output.table(name, table)
