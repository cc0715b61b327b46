"""Kernels run wherever Numba cannot keep them."""

import errno
import importlib.util
import subprocess
import sys

import pytest
from numba import config
from numba.core import caching

SOURCE = "from qdiff.engine.compiler import kernel\n@kernel\ndef double(x):\n    return 2 * x\n"


@pytest.fixture
def new_kernel(tmp_path, monkeypatch):
    """The same kernel, as a new process would import it."""
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "cache"))
    (path := tmp_path / "doubling.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)

    def load():
        spec = importlib.util.spec_from_file_location(path.stem, path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        monkeypatch.setitem(sys.modules, path.stem, module)
        return module.double

    return load


def failing(code):
    def fail(*_):
        raise OSError(code, errno.errorcode[code])

    return fail


def test_a_kernel_is_compiled_once(new_kernel):
    first, second = new_kernel(), new_kernel()
    assert first(2) == second(2) == 4
    assert not first.stats.cache_hits and second.stats.cache_hits


def test_no_folder_can_be_written_to(new_kernel, monkeypatch):
    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", failing(errno.EROFS))
    assert new_kernel()(2) == 4


@pytest.mark.parametrize("moment", ["_load_index", "_open_for_write", "_save_data"])
def test_the_disk_fails_after_the_import(new_kernel, monkeypatch, moment):
    double = new_kernel()
    with monkeypatch.context() as disk:
        disk.setattr(caching.IndexDataCacheFile, moment, failing(errno.ENOSPC))
        assert double(2) == 4
    assert new_kernel()(2) == 4


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_truncated_file_is_compiled_again(new_kernel, tmp_path, suffix):
    new_kernel()(2)
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(file.read_bytes()[:40])
    assert [new_kernel()(2), new_kernel()(2), (last := new_kernel())(2)] == [4, 4, 4]
    assert last.stats.cache_hits


def test_a_new_process_runs_a_kept_kernel_without_setting_up_numba_s_compiler(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys\n"
        "import numpy as np\n"
        "from qdiff.engine.compiler import kernel\n"
        "@kernel\n"
        "def first_root(x):\n"
        "    return np.sqrt(x[0])\n"
        "print(first_root(np.array([9.0])), 'numba.np.linalg' in sys.modules)\n"
    )
    outputs = [subprocess.check_output([sys.executable, script], text=True) for _ in range(2)]
    assert outputs == ["3.0 True\n", "3.0 False\n"]
