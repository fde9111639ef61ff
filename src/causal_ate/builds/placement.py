"""The device and the precision in which a command runs its models."""

from causal_ate.classifiers.protocol import Classifier
from causal_ate.networks.references import Placement
from causal_ate.settings.builds import BuildSettings


def choose_placement(
    settings: BuildSettings, classifier: Classifier, remote_device: str | None, keeps_float32: bool
) -> Placement:
    from causal_ate.networks import devices

    device = remote_device or devices.settle_device(settings.device)
    if settings.dtype != "auto":
        return Placement(device, settings.dtype)
    if classifier.saved_dtype:
        # Half precision moves a guard's scores by up to 0.05, but a GPU has no room for a wider copy.
        return Placement(device, "float32" if device == "cpu" else classifier.saved_dtype)
    if keeps_float32:
        return Placement(device, "float32")
    if device.startswith("cuda"):
        return Placement(device, "float16")
    # A cluster's CPUs cannot be seen from here, and without the instructions bfloat16 is far slower.
    is_faster = device == "cpu" and remote_device is None and devices.has_fast_bfloat16()
    return Placement(device, "bfloat16" if is_faster else "float32")
