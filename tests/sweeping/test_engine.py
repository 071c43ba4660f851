import dataclasses
import threading
from typing import NamedTuple

import numpy as np
import pytest

from ctjax.data import DataWarning
from ctjax.report import Results
from ctjax.sweeping.engine import Sweep
from ctjax.sweeping.store import Found


class Patient(NamedTuple):
    name: str
    identity: int


PATIENTS = [Patient(f"p{i}", i) for i in range(1, 4)]


class Toy:
    """A view is the patient's number times the setting's, and a model adds its name's length."""

    def __init__(self):
        self.read, self.measured = [], []

    def simulate(self, patient, settings):
        self.read.append(patient.name)
        return ((name, patient.identity * factor) for name, factor in settings.items())

    def measure(self, cell):
        self.measured.append((cell.patient.name, cell.setting, cell.model))
        picture = {f"{cell.patient.name}/{cell.setting}": np.full(2, cell.view)}
        return Found({"x": np.float32(cell.view + len(cell.model)), "none": None}, picture, ["A note."])

    def run(self, patients=PATIENTS, threads=1, **changes):
        sweep = Sweep({"baseline": 1, "ten": 10}, {"a": "v1", "bb": "v1"}, self.simulate, self.measure)
        results, self.read[:], self.measured[:] = Results("toy", {}), [], []
        dataclasses.replace(sweep, **changes).run(patients, results, threads=threads)
        return results


@pytest.mark.parametrize("threads", [1, 3])
def test_every_model_is_measured_at_every_setting_from_one_reading(threads):
    results = (toy := Toy()).run(threads=threads)
    assert results.by_subject("bb", "ten", "x") == {"p1": 12, "p2": 22, "p3": 32}
    assert len(results.rows) == 12 and sorted(toy.read) == ["p1", "p2", "p3"]
    assert results.arrays["p2/ten"].tolist() == [20, 20]


def test_only_what_is_new_or_changed_is_measured_again(tmp_path):
    toy = Toy()
    toy.run(PATIENTS[1::2], folder=tmp_path)  # another process's share
    first = toy.run(folder=tmp_path)
    assert toy.read == ["p1", "p3"]
    again = toy.run(folder=tmp_path)
    assert not toy.read and (again.rows, again.notes) == (first.rows, first.notes)
    assert again.rows == toy.run().rows and again.arrays["p3/ten"].tolist() == [30, 30]
    toy.run(folder=tmp_path, settings={"baseline": 1, "two": 2, "ten": 10})
    assert {setting for _, setting, _ in toy.measured} == {"two"}
    for identity in ("v2", None, None):
        toy.run(folder=tmp_path, models={"a": "v1", "bb": identity})
        assert {model for *_, model in toy.measured} == {"bb"}
    toy.run([Patient("p1", 9), *PATIENTS[1:]], folder=tmp_path)
    assert toy.read == ["p1"]
    toy.run(folder=tmp_path, recipe="another seed")
    assert len(toy.measured) == 12


def test_a_damaged_cell_is_measured_again(tmp_path):
    toy = Toy()
    whole = toy.run(folder=tmp_path)
    cut, flipped, *_ = tmp_path.glob("*/*.npz")
    cut.write_bytes(cut.read_bytes()[:-40])
    flipped.write_bytes(flipped.read_bytes()[:90] + b"\xff\x00\xff" + flipped.read_bytes()[93:])
    assert toy.run(folder=tmp_path).rows == whole.rows and len(toy.measured) == 2


def test_settings_and_patients_can_sit_out():
    def simulate(patient, settings):
        yield "baseline", 1
        if patient.name == "p1":
            raise ValueError("bad pixels")
        if patient.name == "p2":
            yield "ten", Found(notes=["p2 is too short."])

    with pytest.warns(DataWarning, match="p1 is left out: bad pixels"):
        results = Toy().run(simulate=simulate)
    assert {(row["subject"], row["setting"]) for row in results.rows} == {
        ("p2", "baseline"),
        ("p3", "baseline"),
    }
    assert results.notes[0].startswith("p1 is damaged") and results.notes.count("p2 is too short.") == 1


def test_a_models_error_stops_the_sweep_and_keeps_what_was_done(tmp_path):
    toy = Toy()

    def measure(cell):
        if cell.patient.name == "p3":
            raise ValueError("the model's own")
        return toy.measure(cell)

    with pytest.raises(ValueError, match="the model's own"):
        toy.run(folder=tmp_path, measure=measure)
    toy.run(folder=tmp_path)
    assert toy.read == ["p3"]


def test_measures_that_are_put_off_are_settled_in_batches_and_in_order():
    toy, waiting, sizes = Toy(), [], []

    def measure(cell):
        def finish():
            sizes.extend([len(waiting)] * bool(waiting))
            waiting.clear()
            assert cell.setting == "baseline" or "baseline" in cell.earlier
            return toy.measure(cell)

        waiting.append(cell)
        return finish

    assert toy.run(measure=measure, batch=4).rows == toy.run().rows
    assert sizes == [8, 4]


def test_the_next_view_is_simulated_while_the_model_works():
    toy, second = Toy(), threading.Event()

    def simulate(patient, settings):
        yield "baseline", 1
        second.set()
        yield "ten", 10

    def measure(cell):
        assert second.wait(20) and threading.current_thread() is threading.main_thread()
        return toy.measure(cell)

    assert len(toy.run(simulate=simulate, measure=measure).rows) == 12
