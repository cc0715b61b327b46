import errno
import json
import os
import pickle
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pennylane as qml
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from safetensors import safe_open
from safetensors.numpy import save_file
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import qdiff
from qdiff.storage import _file, atomic_write, read_notes
from qdiff.storage._codec import digest

scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text()
values = st.recursive(
    scalars | arrays.arrays(arrays.scalar_dtypes() | arrays.unicode_string_dtypes(), (2, 3)),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.text() | st.integers() | st.tuples(st.text()), inner, max_size=3)
    ),
    max_leaves=6,
)


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "model.qdiff"
    qdiff.save(StandardScaler().fit(np.arange(600.0).reshape(3, 200)), path, notes={"by": "test"})
    return path


def rewrite(path, **changes):
    with safe_open(path, "np") as file:
        header = file.metadata() | changes
        tensors = {key: file.get_tensor(key).copy() for key in list(file.keys())}
    save_file(tensors, path, header | {"sha256": digest(header["content"], tensors)})


def through_a_file(value, folder, *functions, **named):
    _file.write(value, folder / "value")
    return qdiff.load(folder / "value", *functions, **named)


@settings(derandomize=True, max_examples=80, deadline=None, database=None)
@given(values)
def test_any_nest_of_plain_values_comes_back_the_same(tmp_path_factory, value):
    assert repr(through_a_file(value, tmp_path_factory.getbasetemp())) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        np.float32(0.1),
        np.str_("é"),
        np.array(2.0),
        np.empty((0, 3)),
        np.arange(6).reshape(2, 3).T,
        np.array(["a", None, 3], dtype=object),
        frozenset({1}),
        Path("a/b"),
    ],
    ids=repr,
)
def test_types_and_shapes_are_kept(tmp_path, value):
    assert repr(through_a_file(value, tmp_path)) == repr(value)


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_a_generator_goes_on_where_it_was(tmp_path, make):
    rng = make(3)
    rng.normal(size=3)
    assert through_a_file(rng, tmp_path).normal() == rng.normal()


def test_notes_are_read_without_the_model(path):
    assert read_notes(path) == {"by": "test"}


def double(x):
    return 2 * x


def halve(x):
    return x / 2


def test_functions_are_named_and_passed_in_again(tmp_path):
    path = tmp_path / "model.qdiff"
    qdiff.save(FunctionTransformer(double, halve), path)
    with pytest.raises(ValueError, match=r"qdiff.load\(path, double=..., halve=...\)"):
        qdiff.load(path)
    for loaded in qdiff.load(path, halve, double), qdiff.load(path, double=double, halve=halve):
        assert (loaded.func, loaded.inverse_func) == (double, halve)
    with pytest.raises(ValueError, match="does not need shots"):
        qdiff.load(path, halve, double, shots=3)


def test_a_single_function_needs_no_name(tmp_path):
    assert through_a_file([lambda x: x], tmp_path, double) == [double]


def test_an_own_torch_module_gets_its_weights_back(tmp_path):
    import torch

    trained, fresh = torch.nn.PReLU(init=0.7), torch.nn.PReLU(init=0.1)
    assert through_a_file({"network": trained}, tmp_path, network=fresh)["network"] is fresh
    assert torch.equal(fresh.weight, trained.weight)


def test_nothing_of_a_live_connection_is_written(tmp_path):
    class Service:
        def __init__(self):
            self.token = "not-a-real-token"

        def __repr__(self):
            return self.token

    _file.write({"backend": Service()}, tmp_path / "value")
    assert b"not-a-real-token" not in (tmp_path / "value").read_bytes()
    assert qdiff.load(tmp_path / "value", backend="auto") == {"backend": "auto"}


@pytest.mark.parametrize("kept", [0, 0.001, 0.1, 0.5, 0.999])
def test_a_truncated_file_is_refused(path, kept):
    content = path.read_bytes()
    path.write_bytes(content[: int(kept * len(content))])
    with pytest.raises(ValueError, match=r"model\.qdiff is damaged, cut short"):
        qdiff.load(path)


def test_a_flipped_bit_is_noticed(path):
    content = bytearray(path.read_bytes())
    content[-100] ^= 1
    path.write_bytes(content)
    with pytest.raises(ValueError, match="checksum"):
        qdiff.load(path)


def test_foreign_files_are_refused(path):
    save_file({"weight": np.ones(3)}, path)
    with pytest.raises(ValueError, match="another program wrote it"):
        qdiff.load(path)
    path.write_bytes(pickle.dumps(StandardScaler()))
    with pytest.raises(ValueError, match=r"not a file that qdiff\.save wrote"):
        qdiff.load(path)
    with pytest.raises(FileNotFoundError, match="no model file"):
        qdiff.load(path.parent)


def test_a_newer_format_asks_for_an_upgrade(path):
    rewrite(path, format_version="4")
    with pytest.raises(ValueError, match=r"format version 4.*Upgrade"):
        qdiff.load(path)


@pytest.mark.parametrize(
    "name", ["os.path.join", "qdiff.storage.Checkpoint", "qdiff.later.Model", "sklearn.base.clone"]
)
def test_a_file_can_name_only_storable_classes(path, name):
    tree = {"kind": "object", "class": name, "state": None}
    rewrite(path, content=json.dumps({"tree": tree, "externals": [], "notes": {}}))
    with pytest.raises(ValueError, match="cannot rebuild"):
        qdiff.load(path)


def test_a_file_past_the_limit_is_refused_unread(path):
    os.truncate(path, _file.MAX_FILE_BYTES + 1)
    with pytest.raises(ValueError, match="limit of 8 GiB"):
        qdiff.load(path)


def test_swapped_arguments_are_refused(path):
    with pytest.raises(TypeError, match=r"save\(model, path\)"):
        qdiff.save(str(path), StandardScaler())


def test_a_disk_that_fills_leaves_the_old_file_whole(path):
    old, model = path.read_bytes(), qdiff.load(path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"Cannot write .*model\.qdiff") as caught:
            qdiff.save(model, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert caught.value.errno == errno.EFBIG
    assert path.read_bytes() == old
    assert list(path.parent.iterdir()) == [path]


def test_an_interrupted_write_leaves_the_old_file_whole(path):
    old = path.read_bytes()
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert path.read_bytes() == old
    assert list(path.parent.iterdir()) == [path]


def test_a_rewritten_file_keeps_its_permissions_and_links(path):
    path.chmod(0o600)
    link = path.with_name("latest")
    link.symlink_to(path)
    with atomic_write(link) as file:
        file.write(b"new")
    assert (link.is_symlink(), path.read_bytes(), path.stat().st_mode & 0o777) == (
        True,
        b"new",
        0o600,
    )


KILLED_WRITER = """
import os, signal, sys
from qdiff.storage import atomic_write
with atomic_write(sys.argv[1]) as file:
    file.write(b"half")
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_the_draft_of_a_killed_writer_goes_and_that_of_a_live_one_stays(path):
    own = path.with_name(".notes.partial")
    own.touch()
    with atomic_write(path.with_name("slow")) as file:
        subprocess.run([sys.executable, "-c", KILLED_WRITER, path], check=False)
        assert len(list(path.parent.glob("*.partial"))) == 3
        qdiff.save(qdiff.load(path), path.with_name("other"))
        file.write(b"whole")
    assert list(path.parent.glob("*.partial")) == [own]
    assert path.with_name("slow").read_bytes() == b"whole"


def test_writers_of_one_file_do_not_disturb_each_other(path):
    def write(number):
        with atomic_write(path) as file:
            file.write(bytes([number]) * 1000)
        return len(set(path.read_bytes()))

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write, range(200))) == {1}
    assert list(path.parent.iterdir()) == [path]


def test_a_dry_run_replaces_no_file(path):
    old = path.read_bytes()
    with qdiff.dry_run(), pytest.warns(UserWarning, match="Not saved"):
        qdiff.save(StandardScaler(), path)
    assert path.read_bytes() == old


def test_a_transformed_simulator_is_not_stored_as_the_plain_one(tmp_path):
    device = qml.noise.insert(qml.device("default.qubit"), qml.RX, 0.1)
    with pytest.raises(ValueError, match=r"backend=\.\.\."):
        through_a_file({"backend": device}, tmp_path)
