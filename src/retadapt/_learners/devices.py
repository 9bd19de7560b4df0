"""Where a PyTorch learner runs."""

from retadapt._errors import InputError, import_extra


def checked_device(name: str) -> str:
    torch = import_extra("torch", "torch")
    try:
        device = torch.device(str(name).lower())
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise InputError(f"Unknown device {name!r}. Choose cpu, cuda, or one GPU such as cuda:1.")
    if device.type == "cuda" and (device.index or 0) >= (found := torch.cuda.device_count()):
        cause = f"finds {found or 'no'} GPU" + "s" * (found > 1)
        cause = cause if torch.backends.cuda.is_built() else "is a build without GPU support"
        raise InputError(f"The device {name} is not there: PyTorch {cause}. Use --device cpu.")
    return str(device)
