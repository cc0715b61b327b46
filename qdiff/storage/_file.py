"""The model file: safetensors, with the JSON tree, a version and a checksum in its header."""

import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save as serialise

from qdiff import __version__
from qdiff._fitting import fits_are_provisional
from qdiff._limits import require_memory
from qdiff.storage._atomic import FilePath, atomic_write
from qdiff.storage._codec import Decoder, Encoder, digest
from qdiff.storage._storable import has_stored_form

FORMAT_VERSION = 3
MAX_FILE_BYTES = 8 * 2**30

_PLUMBING = ("builtins", "numpy", "pandas", "scipy", "sklearn")


def save(model: object, path: FilePath, *, notes: Mapping[str, object] | None = None) -> None:
    """Write a model to one file, atomically.

    The file holds arrays and JSON, and no code. If the model uses a function of your own or a live
    device, the file holds only its name, and you pass it to :func:`load`. Inside a dry run, an
    existing file is not replaced.

    Parameters
    ----------
    model : object
        A fitted qdiff model, a layer, a network, or a scikit-learn pipeline around a model.
    path : path-like
        Where to write. By convention the name ends in ``.qdiff``.
    notes : mapping, optional
        Anything that JSON can hold, for :func:`qdiff.storage.read_notes` to give back.

    Raises
    ------
    TypeError
        If the model holds something that can neither be stored nor be passed in again.
    OSError
        If the file cannot be written. An earlier file at ``path`` is then left whole.

    Examples
    --------
    >>> import tempfile, qdiff
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     qdiff.save(qdiff.ZZMap(reps=3), f"{folder}/map.qdiff")
    ...     qdiff.load(f"{folder}/map.qdiff")
    ZZMap(reps=3)
    """
    if not has_stored_form(model):
        raise TypeError(
            f"save(model, path) cannot store a {type(model).__name__}: it takes qdiff's own models "
            "and scikit-learn pipelines of them. Use joblib.dump or torch.save for other classes."
        )
    if fits_are_provisional() and Path(path).exists():
        warnings.warn(f"Not saved: a dry run does not replace {path}.", stacklevel=2)
    else:
        write(model, path, notes)


def write(value: object, path: FilePath, notes: Mapping[str, object] | None = None) -> None:
    """Write any value that the codec takes."""
    encoder = Encoder()
    tree = encoder.encode(value)
    for external in encoder.externals.values():
        # Nobody could pass such a part to `load` again, so the file would be of no use.
        if not callable(external) and type(external).__module__.startswith(_PLUMBING):
            raise TypeError(
                f"The model holds a {type(external).__name__}, which a qdiff file cannot store. "
                "Use joblib.dump or, for a search, save its best_estimator_."
            )
    if sum(array.nbytes for array in encoder.arrays.values()) > MAX_FILE_BYTES:
        raise ValueError(f"The model is larger than a file's limit of {MAX_FILE_BYTES >> 30} GiB.")
    content = json.dumps({"tree": tree, "externals": list(encoder.externals), "notes": notes or {}})
    header = {
        "format": "qdiff",
        "format_version": str(FORMAT_VERSION),
        "written_by": __version__,
        "content": content,
        "sha256": digest(content, encoder.arrays),
    }
    with atomic_write(path) as file:
        file.write(serialise(encoder.arrays, metadata=header))


def load(path: FilePath, /, *functions: object, **named: object) -> Any:
    """Read a model that :func:`qdiff.save` wrote. No code from the file is run.

    Parameters
    ----------
    path : path-like
        The file.
    *functions
        Your own functions that the model used. If there are several, they are matched by name.
    **named
        Functions, torch modules or a device that the model used, by the names that `read_needs`
        gives, as in ``backend=device``. A model that was saved on a real processor sends no job
        until you give ``backend`` here or through ``set_params``.

    Returns
    -------
    object
        The model, on the CPU.

    Raises
    ------
    ValueError
        If the file is damaged, foreign or of a newer format, or needs something that is not given.

    Examples
    --------
    >>> import tempfile, qdiff
    >>> from qdiff.storage import read_needs, read_notes
    >>> def turn(x): ...
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     qdiff.save(qdiff.FeatureMap(turn), path := f"{folder}/map.qdiff", notes={"run": 1})
    ...     read_needs(path), read_notes(path), load(path, turn).quantum_function is turn
    (['turn'], {'run': 1}, True)
    """
    with _open(path) as file:
        header = file.metadata()
        arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 (not a dict)
        if digest(header["content"], arrays) != header["sha256"]:
            raise SafetensorError("its checksum does not match")
    content = json.loads(header["content"])
    externals = _match(path, content["externals"], functions, named)
    decoder = Decoder(arrays, externals, int(header["format_version"]))
    try:
        model = decoder.decode(content["tree"])
    except (LookupError, ImportError, AttributeError, TypeError, RuntimeError) as error:
        raise ValueError(
            f"qdiff {__version__} cannot rebuild the model in {path}, written by qdiff "
            f"{header.get('written_by')}: {error}"
        ) from error
    needed = [*content["externals"], *["backend"] * decoder.names_processor]
    if unused := [name for name in externals if name not in needed]:
        raise ValueError(
            f"The model in {path} does not need {', '.join(unused)}. To change a setting, load "
            "the model and call set_params."
        )
    return model


def read_notes(path: FilePath) -> dict[str, Any]:
    """Return the ``notes`` that were given to :func:`qdiff.save`, without loading the model."""
    with _open(path) as file:
        return json.loads(file.metadata()["content"])["notes"]


def read_needs(path: FilePath) -> list[str]:
    """Return the names of what :func:`qdiff.load` must be given for this file."""
    with _open(path) as file:
        return json.loads(file.metadata()["content"])["externals"]


@contextmanager
def _open(path: FilePath) -> Iterator[safe_open]:
    if not Path(path).is_file():
        raise FileNotFoundError(f"There is no model file at {path}.")
    size = Path(path).stat().st_size
    if size > MAX_FILE_BYTES:
        raise ValueError(f"{path} is larger than a model's limit of {MAX_FILE_BYTES >> 30} GiB.")
    require_memory(2 * size, f"Loading {path}", "Check that it is the model's file.")
    try:
        with safe_open(path, framework="np") as file:
            header = file.metadata() or {}
            if header.get("format") != "qdiff":
                raise ValueError(f"{path} is not a qdiff model: another program wrote it.")
            if header["format_version"] not in map(str, range(1, FORMAT_VERSION + 1)):
                raise ValueError(
                    f"{path} has format version {header['format_version']}, and qdiff {__version__}"
                    f" reads up to version {FORMAT_VERSION}. Upgrade pennylane-qdiff to load it."
                )
            yield file
    except (SafetensorError, KeyError, json.JSONDecodeError) as error:
        raise ValueError(
            f"{path} is damaged, cut short, or not a file that qdiff.save wrote ({error})."
        ) from error


def _match(
    path: FilePath, needed: list[str], functions: Sequence[object], named: dict[str, object]
) -> dict[str, object]:
    """Pair the names that a file lists with what the caller passed."""
    unnamed = [name for name in needed if name not in named]
    if len(unnamed) == len(functions) == 1:
        given = named | {unnamed[0]: functions[0]}
    else:
        given = named | {getattr(f, "__name__", type(f).__name__): f for f in functions}
    if missing := [name for name in needed if name not in given]:
        raise ValueError(
            f"The model in {path} uses {', '.join(missing)}, and a file holds no code or live "
            f"device. Pass it in: qdiff.load(path, {', '.join(f'{name}=...' for name in needed)})."
        )
    return given
