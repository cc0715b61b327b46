"""A stand-in for IBM's servers, beneath the whole of the real client.

Only the sending of HTTP requests and the sign-in are replaced, and sockets are blocked. Time is
simulated: it passes when qdiff pauses. Jobs and sessions live in a file, and so outlive a process.
"""

import json
import math
import os
import pickle
import re
import signal
import socket
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qs, urlparse

import pytest
import requests
from filelock import FileLock
from ibm_cloud_sdk_core import IAMTokenManager
from qiskit_ibm_runtime import QiskitRuntimeService, RuntimeDecoder
from qiskit_ibm_runtime.accounts import management
from qiskit_ibm_runtime.accounts.account import CloudAccount

from qdiff.devices.ibm import _client
from tests.devices.ibm import processors

TOKEN = "not-a-real-token-0123456789"
FREE, PAID = (f"crn:v1:bluemix:public:quantum-computing:us-east:a/1:{k}::" for k in ("open", "lab"))
# The paid one comes first, as nothing says that it cannot.
INSTANCES = [
    {"crn": PAID, "name": "lab", "plan": "pay-as-you-go", "pricing_type": "paygo", "tags": []},
    {"crn": FREE, "name": "open", "plan": "open", "pricing_type": "free", "tags": []},
]
ENDINGS = {
    "done": {"status": "Completed"},
    "fault": {"status": "Failed", "reason": "The electronics tripped.", "reason_code": 9999},
    "billed failure": {"status": "Failed", "reason": "The program failed.", "reason_code": 9999},
    "invalid": {"status": "Failed", "reason": "The job is not valid.", "reason_code": 1517},
    "cancelled": {"status": "Cancelled"},
    "too long": {"status": "Cancelled", "reason": "RAN TOO LONG", "reason_code": 1305},
    "expired": {"status": "Cancelled", "reason": "The session has ended."},
}


class Refusal(Exception):
    pass


def cut_off(folder, patch):
    """No network and no saved account."""

    def refuse(*arguments, **_):
        pytest.fail(f"A test tried to reach the network: {arguments}")

    for name in "connect", "connect_ex", "sendto":
        patch.setattr(socket.socket, name, refuse)
    patch.setattr(socket, "getaddrinfo", refuse)
    patch.setenv("HOME", str(folder / "home"))
    patch.setenv("USAGE_DATA_OPT_OUT", "True")  # or each request inspects the stack
    account_file = folder / "home" / "qiskit-ibm.json"
    patch.setattr(management, "_DEFAULT_ACCOUNT_CONFIG_JSON_FILE", str(account_file))
    for name in [name for name in os.environ if name.startswith("QISKIT_IBM")]:
        patch.delenv(name)


def save_account(**settings):
    settings = {"token": TOKEN, "url": "https://cloud.invalid", "overwrite": True} | settings
    QiskitRuntimeService.save_account(channel="ibm_quantum_platform", **settings)


class Cloud:
    """An account with a free instance and a paid one. Circuits run without noise.

    Attributes
    ----------
    fates : dict
        By order of arrival, the jobs that meet one of `ENDINGS` other than "done".
    faults : list of (pattern, fault)
        Each strikes the first request, such as "POST /jobs", that its pattern matches. A fault is
        a status, an exception or "killed"; in a list, it strikes after the request has had effect.
    """

    def __init__(self, folder, patch=None):
        self._path = folder / "cloud.pickle"
        self.instances, self.queues = list(INSTANCES), dict(processors.QUEUES)
        self.fates, self.faults, self.requests, self.recalibrated = {}, [], [], {}
        self.wait, self.slowness, self.billing_delay, self.quota = 0, 1, 0, 600
        self.refused_version, self.random_fault = None, lambda line: None
        patch = patch or pytest.MonkeyPatch()
        cut_off(folder, patch)
        patch.setattr(requests.adapters.HTTPAdapter, "send", lambda *a, **_: self._send(*a))
        patch.setattr(IAMTokenManager, "get_token", lambda _: "not-a-real-bearer")
        patch.setattr(CloudAccount, "list_instances", lambda _: self.instances)
        patch.setattr(_client, "time", SimpleNamespace(sleep=self.sleep))
        if not QiskitRuntimeService.saved_accounts():
            save_account()

    @contextmanager
    def state(self):
        with FileLock(self._path.with_suffix(".lock")):
            new = SimpleNamespace(now=0.0, jobs=[], sessions=[])
            state = pickle.loads(self._path.read_bytes()) if self._path.exists() else new
            yield state
            self._path.write_bytes(pickle.dumps(state))

    def sleep(self, seconds):
        with self.state() as state:
            state.now += seconds

    @property
    def jobs(self):
        with self.state() as state:
            return state.jobs

    @property
    def sessions(self):
        with self.state() as state:
            return [session | _timeline(session, state) for session in state.sessions]

    @property
    def bill(self):
        """All that will have been billed once every job and Session has ended."""
        with self.state() as state:
            return _bill(state, [FREE, PAID])

    def _send(self, adapter, request):
        """urllib3 repeats a request by the adapter's rules, below the place where this stands."""
        for _ in range(1 + adapter.max_retries.total):
            response = self._answer(request)
            if not adapter.max_retries.is_retry(request.method, response.status_code):
                return response
        raise requests.exceptions.RetryError("Too many error responses.")

    def _answer(self, request):
        url = urlparse(request.url)
        line = f"{request.method} {url.path.partition('/api/v1')[2]}"
        self.requests.append(line)
        struck = next((each for each in self.faults if re.fullmatch(each[0], line)), None)
        fault = self.faults.pop(self.faults.index(struck))[1] if struck else self.random_fault(line)
        response = requests.Response()
        response.url, response.request, response.status_code, body = request.url, request, 200, ""
        try:
            if fault is None or isinstance(fault, list):
                body = self._serve(line, parse_qs(url.query), request)
            _strike(fault[0] if isinstance(fault, list) else fault)
        except Refusal as refusal:
            response.status_code, text = refusal.args
            body = {"errors": [{"message": text}]} if response.status_code >= 400 else ""
        response._content = (body if isinstance(body, str) else json.dumps(body)).encode()
        return response

    def _serve(self, line, query, request):
        crn, body = request.headers["Service-CRN"], request.body
        if self.refused_version == request.headers["IBM-API-Version"]:
            raise Refusal(400, "The IBM-API-Version of this request is no longer supported.")
        offered = [name for name in self.queues if crn == PAID or name not in processors.PAID_ONLY]
        with self.state() as state:
            match line.replace(" /", "/").split("/"):
                case "GET", "backends":
                    return {"devices": [processors.listing(n, self.queues[n]) for n in offered]}
                case "GET", "backends", name, "status":
                    return {"state": True, "status": "active", "length_queue": self.queues[name]}
                case "GET", "backends", name, page:
                    return processors.page(name, page, self.recalibrated.get(name))
                case "GET", "instances", "usage":
                    limit = {"usage_limit_seconds": self.quota} if crn == FREE else {}
                    return {"usage_consumed_seconds": _bill(state, [crn])} | limit
                case "POST", "jobs":
                    return self._take_job(state, crn, json.loads(body, cls=RuntimeDecoder), offered)
                case "GET", "jobs":
                    tags = set(query.get("tags", ()))
                    jobs = [j for j in state.jobs if j["crn"] == crn and tags <= set(j["tags"])]
                    return {"jobs": [_described(job, state) for job in jobs], "count": len(jobs)}
                case "POST", "sessions":
                    return _open_session(state, crn, json.loads(body))
                case method, "jobs", name, *page:
                    return self._about_job(state, _find(state.jobs, name, crn), *page)
                case method, "sessions", name, *_:
                    session = _find(state.sessions, name, crn)
                    if method != "GET":
                        session["closed"] = min(session["closed"], state.now)
                    return _timeline(session, state)
        raise AssertionError(line)

    def _take_job(self, state, crn, job, offered):
        if sum(other["arrived"] > state.now - 60 for other in state.jobs) >= 5:
            raise Refusal(429, "Too many requests.")
        if job["backend"] not in offered:
            raise Refusal(403, "This instance has no access to the backend.")
        if len(job["tags"]) > 8 or max(map(len, job["tags"])) > 86:
            raise Refusal(400, "Too many tags, or one is too long.")
        start, deadline = state.now + self.wait, math.inf
        if job.setdefault("session_id", None):
            session = _find(state.sessions, job["session_id"], crn)
            if not _timeline(session, state)["accepting_jobs"]:
                raise Refusal(400, "Session has been closed.")
            earlier = [other for other in state.jobs if other["session_id"] == session["id"]]
            start = max(state.now, earlier[-1]["end"]) if earlier else start
            deadline = (earlier[0]["start"] if earlier else start) + session["max_ttl"]
        run = processors.run(job, seed=len(state.jobs))
        seconds, limit = math.ceil(run.seconds * self.slowness), min(job.get("cost", 1e9), 3 * 3600)
        fate = self.fates.get(len(state.jobs), "done")
        fate = "expired" if start >= deadline else "invalid" if not run.is_valid else fate
        fate = "too long" if fate == "done" and seconds > limit else fate
        billed = {"done": seconds, "too long": limit, "billed failure": 1}.get(fate, 0)
        job |= {"id": f"job-{len(state.jobs):03}", "crn": crn, "fate": fate, "billed": billed}
        job |= {"arrived": state.now, "start": start, "end": start + billed}
        params = job.pop("params")
        job |= {"options": params["options"], "resilience_level": params.get("resilience_level")}
        state.jobs.append(job | {"pubs": run.pubs, "qubits": run.qubits, "result": run.result})
        state.jobs[-1]["gates"] = run.gates
        return {"id": job["id"], "backend": job["backend"]}

    def _about_job(self, state, job, page=None):
        match page:
            case None:
                return _described(job, state)
            case "results":
                return job["result"] if job["fate"] == "done" else ""
            case "metrics":
                if state.now < job["end"] + self.billing_delay:
                    return {"usage": {"status": "pending", "quantum_seconds": 0}}
                seconds = dict.fromkeys(
                    ["quantum_seconds", "qpu_charge_time_seconds"], job["billed"]
                )
                return {"usage": {"status": "complete"} | seconds}
            case "cancel":
                if state.now >= job["end"]:
                    raise Refusal(409, "The job has ended.")
                job.update(fate="cancelled", end=state.now, billed=max(0, state.now - job["start"]))
                return ""


def _strike(fault):
    if fault == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if isinstance(fault, BaseException):
        raise fault
    if fault is not None:
        raise Refusal(fault, "Refused by the stand-in.")


def _find(things, name, crn):
    for thing in things:
        if (thing["id"], thing["crn"]) == (name, crn):
            return thing
    raise Refusal(404, "Not found.")


def _described(job, state):
    waiting = {"status": "Queued" if state.now < job["start"] else "Running"}
    return {
        "state": waiting if state.now < job["end"] else ENDINGS[job["fate"]],
        "program": {"id": job["program_id"]},
        **{key: job[key] for key in ("id", "backend", "tags", "session_id")},
    }


def _open_session(state, crn, asked):
    if crn == FREE and asked["mode"] == "dedicated":
        raise Refusal(400, "You are not authorized to run a session when using the open plan.")
    session = {"id": f"session-{len(state.sessions)}", "crn": crn, "closed": math.inf}
    state.sessions.append({"max_ttl": 8 * 3600} | asked | session)
    return {"id": session["id"]}


def _timeline(session, state):
    """Its time runs from its first job, and a job that has begun runs on past its end."""
    jobs = [job for job in state.jobs if job["session_id"] == session["id"]]
    start = jobs[0]["start"] if jobs else math.inf
    last_call = min(session["closed"], start + session["max_ttl"])
    end = max([last_call, *(job["end"] for job in jobs)])
    return {
        "state": "closed" if state.now >= end else "active",
        "accepting_jobs": state.now < last_call,
        "max_ttl": session["max_ttl"],
        "elapsed_time": max(0, min(state.now, end) - start),
        "final_time": max(0, end - start) if jobs else 0,
    }


def _bill(state, crns):
    timed = [s for s in state.sessions if s["mode"] == "dedicated" and s["crn"] in crns]
    ids = [session["id"] for session in timed]
    jobs = [job for job in state.jobs if job["crn"] in crns and job["session_id"] not in ids]
    return sum(job["billed"] for job in jobs) + sum(
        _timeline(s, state)["final_time"] for s in timed
    )


def in_new_process():
    """The stand-in for a script that a test has started in its own folder."""
    return Cloud(Path.cwd())
