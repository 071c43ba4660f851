"""From whatever a user calls a model to one signature."""

import dataclasses
import functools
import importlib
import importlib.util
import operator
import sys
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax

import ctjax
from ctjax.data.files import StrPath
from ctjax.data.volume import Volume
from ctjax.sweeping.adapters import builtin, identity
from ctjax.sweeping.adapters.answers import ModelError
from ctjax.sweeping.adapters.programs import Command
from ctjax.sweeping.adapters.scratch import Scratch

type Spec = StrPath | Callable[[Volume], Any] | Command | ctjax.inference.Model

BUILT_IN: dict[str, tuple[Callable[[Volume], Any], dict[str, str]]] = {
    "shipped": (lambda volume: ctjax.denoise(volume), {}),
    "emphysema": (builtin.emphysema, {"laa950": "1", "perc15_hu": "10"}),
    "calcium": (builtin.calcium, {"agatston": "10%", "calcium_mm3": "10%"}),
    "threshold": (builtin.threshold, {}),
}


@dataclasses.dataclass(frozen=True)
class Tested:
    """A model under test.

    Attributes:
        ask: Hands it a volume, and returns the function that gives its reply or raises ModelError.
        identity: Changes when it is edited.
        batched: Whether it gains from many questions before the first reply.
        tolerances: Its own defaults.
        threshold: Above which its score is a positive call, where it says.
    """

    name: str
    ask: Callable[[Volume], Callable[[], Any]]
    identity: object
    batched: bool = False
    tolerances: Mapping[str, str] = dataclasses.field(default_factory=dict)
    threshold: float | None = None


def load_models(
    specs: Spec | list[Spec] | Mapping[str, Spec], scratch: Scratch, *, allow_real: bool = False
) -> dict[str, Tested]:
    """By names that hold no path. A second of one name is "name-2"."""
    if not callable(specs) and not specs:
        raise ValueError("Give a model to sweep.")
    if isinstance(specs, Mapping):
        return {str(name): _load(spec, scratch, allow_real) for name, spec in specs.items()}
    models: dict[str, Tested] = {}
    for spec in specs if isinstance(specs, list | tuple) else [specs]:
        model = _load(spec, scratch, allow_real)
        names = (model.name, *(f"{model.name}-{i}" for i in range(2, len(models) + 3)))
        models[next(name for name in names if name not in models)] = model
    return models


def _load(spec: Spec, scratch: Scratch, allow_real: bool) -> Tested:
    if isinstance(spec, Command):
        words = spec.words()
        return Tested(spec.name, spec.asker(scratch), identity.of_command(words), spec.batched)
    if callable(spec):
        own = getattr(spec, "func", spec)
        name = getattr(own, "__name__", type(own).__name__).replace("<lambda>", "model")
        return Tested(name, _asker(spec), identity.of_function(spec))
    if isinstance(spec, ctjax.inference.Model):
        return _trained("model", spec, allow_real)
    if not isinstance(spec, str | Path):
        raise ValueError(f"A model is a function, a folder or a built-in name, not a {type(spec).__name__}.")
    if spec in BUILT_IN:
        function, tolerances = BUILT_IN[str(spec)]
        weights = jax.tree.leaves(ctjax.inference.shipped_model().variables) if spec == "shipped" else []
        return Tested(str(spec), _asker(function), [spec, weights], tolerances=tolerances)
    if (folder := Path(spec).expanduser()).is_dir():
        return _trained(folder.resolve().name, ctjax.load_model(folder), allow_real)
    if ":" not in str(spec):
        raise ValueError(
            f"There is no model {str(spec)!r}: give module:function, file.py:function, a model folder, or "
            f"one of {', '.join(BUILT_IN)}."
        )
    function, source = user_function(str(spec))
    own_identity = identity.of_files(source) or identity.of_function(function)
    return Tested(
        str(spec).rpartition(":")[2], _asker(function), [str(spec).rpartition(":")[2], own_identity]
    )


def user_function(spec: str) -> tuple[Callable, list[Path]]:
    """The function at module:function or file.py:function, and its module's file if it has one."""
    source, _, name = spec.rpartition(":")
    try:
        module = (
            _run_file(Path(source).expanduser())
            if source.endswith(".py")
            else importlib.import_module(source)
        )
        function = operator.attrgetter(name)(module)
    except (Exception, SystemExit) as error:
        raise ValueError(f"Cannot load {spec!r}: {_as_model_error(error)}") from error
    if not callable(function):
        raise ValueError(f"{spec!r} is not a function.")
    return function, [Path(file) for file in [getattr(module, "__file__", None)] if file]


def _run_file(path: Path) -> Any:
    """As Python runs a script: from its source, and with the modules beside it in reach."""
    name = f"ctjax_model_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path.absolute())
    module = sys.modules[name] = importlib.util.module_from_spec(spec)  # type: ignore[arg-type]
    if str(path.absolute().parent) not in sys.path:
        sys.path.insert(0, str(path.absolute().parent))
    exec(compile(path.read_bytes(), path.absolute(), "exec"), vars(module))  # cached code can miss an edit
    return module


def _trained(name: str, model: Any, allow_real: bool) -> Tested:
    def score(volume: Volume) -> float:
        return ctjax.inference.classify(volume, model=model, allow_real=allow_real).logit

    denoises = isinstance(model.network, ctjax.models.Denoiser)
    function: Callable[[Volume], Any] = functools.partial(ctjax.denoise, model=model) if denoises else score
    weights = [repr(model.settings), jax.tree.leaves(model.variables)]
    return Tested(name, _asker(function), weights, threshold=model.settings.get("threshold"))


def _asker(function: Callable[[Volume], Any]) -> Callable[[Volume], Callable[[], Any]]:
    def reply(volume: Volume) -> Any:
        try:
            return function(volume.take(list(range(len(volume.hu)))))  # a copy, in case it works in place
        except Exception as error:
            raise _as_model_error(error) from error

    return lambda volume: functools.partial(reply, volume)


def _as_model_error(error: BaseException) -> ModelError:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename != __file__ and "importlib" not in frame.filename]
    cause = f"{type(error).__name__}: {error}".strip(": ")
    return ModelError(cause, "".join(traceback.format_list(own[:2] + own[2:][-3:])).rstrip())
