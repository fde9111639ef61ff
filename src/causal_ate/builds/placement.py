"""The device and the precision in which a command runs its models."""

from causal_ate.classifiers.protocol import Classifier
from causal_ate.networks.references import Placement
from causal_ate.settings.builds import BuildSettings


def choose_placement(
    settings: BuildSettings, classifier: Classifier, remote_device: str | None, keeps_float32: bool
) -> Placement:
    """Return the device and the precision for the models, resolving any setting that is "auto".

    Args:
        settings: The user's `device` and `dtype`.
        classifier: The classifier, which may have a precision of its own that it was saved in.
        remote_device: The device of a cluster's workers, or None if the models run on this machine.
        keeps_float32: Whether "auto" should mean float32, as for an exact build. A classifier's own precision
            still comes first.
    """
    from causal_ate.networks import devices

    device = remote_device or devices.resolve_device_name(settings.device)
    if settings.dtype != "auto":
        return Placement(device, settings.dtype)
    if classifier.saved_dtype:
        # Half precision moves a guard's scores by up to 0.05, but a GPU has no room for it in float32.
        return Placement(device, "float32" if device == "cpu" else classifier.saved_dtype)
    if keeps_float32:
        return Placement(device, "float32")
    if device.startswith("cuda"):
        return Placement(device, "float16")
    # bfloat16 is far slower on a CPU with no instructions for it, and a cluster's CPUs are not known here.
    is_faster = device == "cpu" and remote_device is None and devices.has_fast_bfloat16()
    return Placement(device, "bfloat16" if is_faster else "float32")
