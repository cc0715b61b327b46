"""A task imports only what it uses, since each heavy library takes up to seconds."""

import subprocess
import sys

import pytest

HEAVY = {"torch", "pennylane", "qiskit", "sklearn", "pandas", "matplotlib", "numba", "scipy"}
NEVER = {"pgmpy", "torchsde", "openpyxl", "torch._dynamo", "sympy"}
METHODS = {"qdiff.variational", "qdiff.kernels", "qdiff.bayes", "qdiff.diffusion"}


def imported_by(code):
    """The modules that a new process has loaded when it ends."""
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr)); "
    result = subprocess.run([sys.executable, "-c", report + code], capture_output=True, text=True)
    return set(result.stderr.splitlines()[-1].split())


def command_line(arguments):
    return f"from qdiff.cli import main; sys.argv[1:] = {arguments.split()}; main()"


@pytest.mark.parametrize("code", ["import qdiff", command_line("--help")], ids=["package", "help"])
def test_the_package_and_the_help_import_nothing_heavy(code):
    assert not imported_by(code) & (HEAVY | {"numpy"})


def test_lazy_names_are_listed_and_public_modules_load_on_use():
    code = (
        "import qdiff; devices = qdiff.devices; "
        "assert {'BatchDevice', 'traits_of'} <= set(dir(devices)); "
        "assert 'IBMDevice' in dir(devices.ibm); "
        "assert not hasattr(devices, 'typo') and not hasattr(devices, 'no.such'); "
        "devices.ibm.fetch_jobs('no-journal'); devices.ibm.cancel_jobs(job_dir='no-journal'); "
        "sys.modules['done'] = sys"
    )
    modules = imported_by(code)
    assert "done" in modules
    assert not modules & HEAVY


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow, id=values[0].split()[0])


@pytest.mark.parametrize(
    ("arguments", "used"),
    [
        pytest.param("jobs ibm.job_dir=journal", set(), id="jobs"),
        pytest.param("bayes", {"qdiff.bayes", "pandas", "matplotlib", "scipy"}, id="bayes"),
        slow("regression epochs=2", HEAVY - {"qiskit"} | {"qdiff.variational"}),
        slow("classification epochs=2", HEAVY - {"qiskit"} | {"qdiff.variational"}),
        slow("kernel n_qubits=2", HEAVY - {"qiskit"} | {"qdiff.kernels"}),
        slow("denoise examples=20 iterations=2", HEAVY - {"qiskit"} | {"qdiff.diffusion"}),
        slow(
            "mitigate qubits=2 steps=1 examples=20 test_size=4 iterations=2",
            HEAVY | {"qdiff.diffusion", "sympy"},
        ),
    ],
)
def test_a_task_imports_only_what_it_uses(command, tmp_path, arguments, used):
    modules = imported_by(command_line(f"task={arguments} hydra.run.dir=run"))
    assert (tmp_path / "run" / "metrics.json").exists()
    assert modules & (HEAVY | NEVER | METHODS) <= used
    assert "pennylane" in used or not modules & {"scipy.special", "scipy.optimize"}


@pytest.mark.slow
def test_a_kernel_machine_predicts_without_torch(run_task, tmp_path):
    (tmp_path / "table.csv").write_text("x,kind\n" + "0.5,a\n1.5,b\n" * 8)
    model = run_task("task=kernel", "data.path=table.csv").folder
    modules = imported_by(
        command_line(f"task=predict model={model.name} data.path=table.csv hydra.run.dir=run")
    )
    assert (tmp_path / "run" / "metrics.json").exists()
    assert not modules & (NEVER | {"torch", "qiskit", "qdiff.variational"})


@pytest.mark.slow
@pytest.mark.parametrize("task", ["regression", "classification"])
def test_a_missing_table_is_reported_without_the_wait(command, task):
    modules = imported_by(command_line(f"task={task} data.path=missing.csv"))
    assert f"qdiff.cli.tasks.{task}" in modules
    assert not modules & {"torch", "pennylane", "sklearn"}
