import sys

import jax
import pytest

import ctjax
from ctjax.sweeping.adapters import builtin
from tests.benchmarks.any_model import chest, drifts
from tests.sweeping.cohorts import verdicts


def test_the_predicted_drift_of_the_emphysema_index_is_near_that_of_real_kernels(real_data):
    for predicted, real in drifts(builtin.emphysema, "laa950").values():  # in kernels/siemens-chest
        assert predicted == pytest.approx(real, rel=0.25, abs=1)


@pytest.mark.slow
def test_a_pytorch_network_scores_alike_as_a_function_and_as_a_command(real_data, tmp_path):
    torch = pytest.importorskip("torch")
    from tests.benchmarks import lungs

    net = lungs.trained(ctjax.read(real_data / "body/LIDC-IDRI-0001").hu[::4])
    torch.save(net.state_dict(), weights := tmp_path / "weights.pt")
    models = {
        "function": lambda volume: lungs.logits(net, volume.hu) > 0,
        "command": ctjax.Command(f"'{sys.executable}' '{lungs.__file__}' '{weights}' {{input}} {{output}}"),
    }
    scans = [chest("B30f"), ctjax.read(real_data / "body/CMB-CRC").take(slice(3))]
    results = ctjax.sweep(models, scans, jax.random.key(0), vary={"dose": 0.25, "fov": 250})
    function, command = ([row["value"] for row in results.rows if row["model"] == name] for name in models)
    assert command == pytest.approx(function, rel=1e-4)
    assert min(results.by_subject("command", "baseline", "volume_ml:1").values()) > 5
    assert all(0.8 < dice < 1 for dice in results.by_subject("command", "dose=0.25", "dice:1").values())
    assert ("fov=250", "surface_mm:1") in verdicts(results)
