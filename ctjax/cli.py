"""The command line: flags to one library call. JAX is imported only once a command needs it."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import platformdirs

import ctjax
from ctjax import flags

Arguments = argparse.Namespace


def main(argv: Sequence[str] | None = None) -> int:
    arguments = flags.parse(argv)
    _cache_compilations()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"ctjax: warning: {message}", file=sys.stderr)
            print(_COMMANDS[arguments.command](arguments))
    except (ValueError, OSError) as error:
        print(f"ctjax: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _cache_compilations() -> None:
    """JAX reads these when it is imported. A user's own values win."""
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    # JAX's limit fails on a folder that is also used without one, so only our own gets it.
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(platformdirs.user_cache_path("ctjax") / "jax")
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(2**31))


def _given(arguments: Arguments, names: str) -> dict[str, Any]:
    """Those that are set, so that the library's defaults stand for the rest."""
    return {name: value for name in names.split() if (value := getattr(arguments, name)) is not None}


def _run(arguments: Arguments) -> str:
    sys.path.append(str(Path.cwd()))  # where a user's module:function is likeliest to be
    studies = ctjax.studies
    if arguments.coordinator or arguments.process:
        studies.join_hosts(arguments.coordinator or "", *arguments.process or (0, 0))
    config = studies.load_config(arguments.config, arguments.overrides)
    job = studies.Job(arguments.stage, *arguments.shard)
    if not job.stage:
        return f"Wrote {studies.run(config, arguments.workdir)}, and results.csv beside it."
    studies.run_job(config, arguments.workdir, job)
    return f"Finished shard {job.index}/{job.count} of {job.stage}."


def _report(arguments: Arguments) -> str:
    return f"Wrote {ctjax.report.render(arguments.workdir)}."


def _rescan(arguments: Arguments) -> str:
    import jax

    if not 0 <= arguments.seed < 2**32:
        raise ValueError(f"--seed must be from 0 to {2**32 - 1}, not {arguments.seed}.")
    options = _given(
        arguments, "dose every_nth_view fov kernel thickness interval center kvp photons scanner"
    )
    key = jax.random.key(arguments.seed)
    ctjax.data.check_destination(arguments.output, source=arguments.input, overwrite=arguments.overwrite)
    volume = ctjax.rescan(
        ctjax.read(arguments.input, series=arguments.series), key, progress_bar=True, **options
    )
    ctjax.write(volume, arguments.output, overwrite=arguments.overwrite)
    return f"Wrote {len(volume.hu)} slices to {arguments.output}."


def _denoise(arguments: Arguments) -> str:
    options = _given(arguments, "strength series overwrite")
    model = None if arguments.model is None else ctjax.load_model(arguments.model)
    count = ctjax.inference.denoise_series(
        arguments.input, arguments.output, model=model, progress_bar=True, **options
    )
    return f"Wrote {count} slices to {arguments.output}."


def _reconstruct(arguments: Arguments) -> str:
    from ctjax.sinograms import reconstruct_file

    options = _given(arguments, "solver size fov kernel iterations weight overwrite")
    count = reconstruct_file(arguments.input, arguments.output, **options)
    return f"Wrote {count} slices to {arguments.output}."


def _triage(arguments: Arguments) -> str:
    from ctjax.studies.triage import write_worklist

    options = _given(arguments, "allow_real overwrite")
    return write_worklist(arguments.inputs, arguments.out, model=ctjax.load_model(arguments.model), **options)


def _compare(arguments: Arguments) -> str:
    from ctjax.studies.triage import compare

    options = _given(arguments, "specificity margin")
    return f"Wrote {compare(arguments.files, arguments.workdir, **options)}, and results.csv beside it."


def _index(arguments: Arguments) -> str:
    return ctjax.data.write_index(
        arguments.folder, arguments.out, labels=arguments.labels, overwrite=arguments.overwrite
    )


_COMMANDS = {
    f.__name__[1:]: f for f in (_run, _report, _rescan, _denoise, _reconstruct, _triage, _compare, _index)
}
